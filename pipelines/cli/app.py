"""The `lrta` command. Imports are inside the commands, so that `--help` and usage errors load no large library."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from lrta.errors import InputError, describe_storage_error, format_counts
from lrta.storage.io import resolve_path

if TYPE_CHECKING:
    from lrta.settings import JudgeSettings

app = typer.Typer(
    help="Train, tune, evaluate and serve models that draft chest X-ray reports, for research.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
cluster = typer.Typer(help="Start or stop a local Ray head to submit jobs to.", no_args_is_help=True)
download = typer.Typer(help="Fetch Open-i, a recipe's weights, or the metrics'.", no_args_is_help=True)
app.add_typer(cluster, name="cluster")
app.add_typer(download, name="download")

_SOURCE_HELP = "A public data set's directory, your own table, or a prepared data set."
_RUN_HELP = "The run's directory. Stages that it already holds are skipped."
_METRICS_HELP = "The slow ones: auto, all, none, or some of meteor,bertscore,embedding_average,chexbert,radeval:NAME."
Recipe = Annotated[str, Argument(help="demo, demo-maira, openi, openi-maira, paper-lrta, paper-maira, or YAML.")]
Overrides = Annotated[list[str] | None, Argument(help="Settings, such as finetune.epochs=3.", metavar="[KEY=VALUE]...")]
Model = Annotated[str, Argument(help="A model directory or a run, here or in S3.")]
AnyModel = Annotated[str, Argument(help="A model directory, a run, an s3:// path, or models:/NAME/VERSION in MLflow.")]
Replace = Annotated[bool, Option("--replace", help="Replace a finished result that other settings made.")]
ReplaceFiles = Annotated[bool, Option("--replace", help="Replace output files that this command did not write.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Predictions = Annotated[str, Argument(help="CSV or JSON Lines: study_id, findings, impression.")]
References = Annotated[str, Argument(help="The same, or a source or data set, whose test split is used.")]
Protocol = Annotated[Literal["whole", "r2gen", "rrg24"], Option(help="r2gen needs R2Gen's annotation.json.")]
Cohort = Annotated[str | None, Option(help="A table with a study_id column: only these are scored.")]
JudgeUrl = Annotated[str | None, Option(help="An OpenAI-compatible API that is sent the candidates, and picks one.")]
JudgeModel = Annotated[
    str | None, Option(help="The judge's model, if the API lists several. Its key goes in LRTA_ENDPOINT_KEY.")
]


def _build_judge_settings(url: str | None, model: str | None) -> "JudgeSettings":
    from pipelines.recipes import build_settings

    return build_settings({"judge": {"url": url, "model": model}}).judge


def _add_training_command(name: str, last_stage: str, description: str) -> None:
    @app.command(name, help=description)
    def command(
        recipe: Recipe,
        overrides: Overrides = None,
        out: Annotated[str | None, Option(help=_RUN_HELP)] = None,
        data: Annotated[str | None, Option(help=_SOURCE_HELP)] = None,
        pretrain_data: Annotated[str | None, Option(help="A second source, to pretrain on.")] = None,
        dry_run: Annotated[bool, Option("--dry-run", help="Only say what it would do and need.")] = False,
        replace: Replace = False,
    ) -> None:
        from pipelines.recipes import load_recipe

        settings = load_recipe(recipe, overrides or [])
        if name == "train":
            settings = settings.with_first_grid_values()
        from pipelines.cli import commands

        if dry_run:
            commands.print_dry_run(settings, data, pretrain_data)
        elif out is None:
            raise InputError("The run needs a directory. Add --out RUN.")
        else:
            commands.train(settings, data, pretrain_data, out, last_stage, replace)


_add_training_command("run", "evaluate", "Run every stage, from a source to a scored model.")
_add_training_command("detector", "detector", "Train the region detector, where there are boxes.")
_add_training_command("features", "features", "Cache the frozen encoders' features.")
_add_training_command("tagger", "tagger", "Run the stages up to the tagger.")
_add_training_command("pretrain", "pretrain", "Run the stages up to pretraining (BioMIC-BART).")
_add_training_command("tune", "model", "Run the stages up to the fine-tuning grid, and keep the best model.")
_add_training_command("train", "model", "Like tune, with only the first learning rate and batch size of each grid.")
_add_training_command("ablate", "ablations", "Score LRTA beside the paper's three ablations and oracle tags.")


@app.command()
def encoder(
    recipe: Recipe,
    out: Annotated[str, Option(help=_RUN_HELP)],
    overrides: Overrides = None,
    data: Annotated[str | None, Option(help="A source. Its validation and test images are left out.")] = None,
    images: Annotated[list[str] | None, Option(help="A directory of unlabelled images. Can be repeated.")] = None,
    replace: Replace = False,
) -> None:
    """Continue DINOv2 on chest images, as RAD-DINO does."""
    from pipelines.cli import commands
    from pipelines.recipes import load_recipe

    commands.pretrain_encoder(load_recipe(recipe, overrides or []), data, images or [], out, replace)


@app.command()
def prepare(
    sources: Annotated[list[str], Argument(help="Public data sets' directories, or your own tables.")],
    out: Annotated[str, Option(help="The data set's directory.")],
    mimic_tags: Annotated[
        Literal["negbio", "chexpert"] | None, Option(help="MIMIC-CXR's label table. NegBio's, if it is there.")
    ] = None,
    partial: Annotated[bool, Option("--partial", help="Go on even if most of a source is unusable.")] = False,
) -> None:
    """Check sources, split them, and write them as one data set."""
    from pipelines.cli import commands

    commands.prepare(sources, out, mimic_tags, partial)


@app.command()
def evaluate(
    model: Model,
    overrides: Overrides = None,
    data: Annotated[str | None, Option(help="Another source to score it on, without training.")] = None,
    out: Annotated[str | None, Option(help="With --data: the directory for the results.")] = None,
    metrics: Annotated[str | None, Option(help=_METRICS_HELP)] = None,
    studies: Cohort = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    replace: ReplaceFiles = False,
) -> None:
    """Score a model on a test split, beside the controls."""
    from pipelines.cli import commands

    options = {"evaluation.metrics": metrics, "evaluation.studies": studies}
    options |= {"judge.url": judge, "judge.model": judge_model}
    # A new judge.url does not inherit the judge.model that the run's settings give for another URL.
    all_overrides = ["judge.model=null"] if judge else []
    all_overrides += overrides or []
    all_overrides += [f"{key}={json.dumps(value)}" for key, value in options.items() if value]
    if data:
        commands.evaluate_on_source(model, data, out, all_overrides, replace)
    elif out:
        raise InputError("--out goes with --data. A run's own scores are kept in the run.")
    else:
        commands.evaluate(model, all_overrides, replace)


@app.command()
def generate(
    model: AnyModel,
    images: Annotated[list[str], Argument(help="PNG, JPEG or DICOM.")],
    candidates: Annotated[int | None, Option(help="How many reports to choose from.")] = None,
    section: Literal["both", "findings", "impression"] = "both",
    seed: Annotated[int, Option(help="For the sampled candidates.")] = 0,
    indication: Annotated[str, Option(help="Why the study was made, for a model that reads it.")] = "",
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    as_json: AsJson = False,
) -> None:
    """Draft one study's report, without starting Ray."""
    from lrta import Judge, Reporter

    if judge_client := Judge.from_settings(_build_judge_settings(judge, judge_model)):
        judge_client.check_access()
    reporter = Reporter.load(model, judge=judge_client)
    report = reporter.generate(images, candidates, section, seed, indication)
    print(report.model_dump_json(indent=2) if as_json else report)


@app.command()
def predict(
    model: Model,
    source: Annotated[str, Argument(help="A source, a prepared data set, or a directory of DICOM files.")],
    out: Annotated[str, Option(help="A .csv or .jsonl file.")],
    split: Annotated[Literal["train", "validation", "test"] | None, Option(help="Only this split.")] = None,
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
    replace: ReplaceFiles = False,
) -> None:
    """Draft a report for every study of a source. After an interruption, the same command resumes."""
    from pipelines.cli import commands

    commands.predict(model, source, out, split, _build_judge_settings(judge, judge_model), replace)


@app.command()
def submission(
    predictions: Annotated[str, Argument(help="What `lrta predict` wrote for the test set.")],
    source: Annotated[str, Argument(help="The directory of an RRG24 test set.")],
    out: Annotated[str, Option(help="A directory for findings.txt and impression.txt.")],
    replace: ReplaceFiles = False,
) -> None:
    """Write predictions as an RRG24 submission."""
    from lrta.evaluation.predictions import read_predictions
    from lrta.exporters.rrg24 import write_submission

    reports = read_predictions(resolve_path(predictions))
    counts = write_submission(reports, resolve_path(source), resolve_path(out), replace)
    print(format_counts(counts))


@app.command()
def score(
    predictions: Predictions,
    references: References,
    protocol: Protocol = "whole",
    metrics: Annotated[str, Option(help=_METRICS_HELP)] = "auto",
    studies: Cohort = None,
    out: Annotated[str | None, Option(help="A directory for the scores, the per-study values and the ids.")] = None,
    replace: ReplaceFiles = False,
    as_json: AsJson = False,
) -> None:
    """Score any system's predictions. No model is needed."""
    from pipelines.cli.score import PredictionFileScorer

    scorer = PredictionFileScorer(resolve_path(references), studies, protocol, metrics)
    print(scorer.score(resolve_path(predictions), resolve_path(out) if out else None, replace, as_json))


@app.command()
def compare(
    first: Predictions,
    second: Predictions,
    references: References,
    protocol: Protocol = "whole",
    metrics: Annotated[str, Option(help=_METRICS_HELP)] = "none",
    studies: Cohort = None,
    as_json: AsJson = False,
) -> None:
    """Test whether the first system's predictions are better than the second's."""
    from pipelines.cli.score import PredictionFileScorer

    scorer = PredictionFileScorer(resolve_path(references), studies, protocol, metrics)
    print(scorer.compare(resolve_path(first), resolve_path(second), as_json))


@app.command()
def zero_shot(
    source: Annotated[str, Argument(help="A source or data set. Its test images are sent to the address.")],
    url: Annotated[str, Option(help="The base of an OpenAI-compatible API. Its key goes in LRTA_ENDPOINT_KEY.")],
    model: Annotated[str, Option(help="A vision model there, such as gpt-4o.")],
    out: Annotated[str, Option(help="A .csv or .jsonl file.")],
    studies: Cohort = None,
    replace: ReplaceFiles = False,
) -> None:
    """Ask a general vision model for the test split's reports, to score like any other system's."""
    from lrta.inference.openai_client import ChatClient
    from pipelines.cli.zero_shot import run_zero_shot

    client = ChatClient(url, model, seconds=120, retries=4)
    run_zero_shot(client, resolve_path(source), studies, resolve_path(out), replace)


@app.command()
def serve(
    model: AnyModel,
    port: int = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs a key in LRTA_API_KEY.")] = "127.0.0.1",
    judge: JudgeUrl = None,
    judge_model: JudgeModel = None,
) -> None:
    """Serve a model over HTTP with Ray Serve, with a review page."""
    from pipelines.cli import commands

    commands.serve(model, host, port, _build_judge_settings(judge, judge_model))


@app.command()
def demo(
    out: Annotated[str, Option(help="The run's directory.")] = "runs/demo",
    overrides: Overrides = None,
    replace: Replace = False,
) -> None:
    """Run the demo recipe on drawn phantoms, serve its model, and print a served report."""
    from pipelines.cli import commands
    from pipelines.recipes import load_recipe

    commands.train(load_recipe("demo", overrides or []), None, None, out, "demo", replace)


@cluster.command()
def up(port: Annotated[int, Option(help="For the dashboard and for jobs.")] = 8265) -> None:
    """Start a head that listens on loopback only, and print the submit command."""
    from pipelines.cluster import local_head

    local_head.start_head(port)


@cluster.command()
def down() -> None:
    """Stop the head that `up` started."""
    from pipelines.cluster import local_head

    print("Ray is stopped." if local_head.stop_head() else "No head is running.")


@download.command()
def models(recipe: Recipe, overrides: Overrides = None) -> None:
    """Fetch a recipe's pretrained weights."""
    from pipelines.recipes import load_recipe

    settings = load_recipe(recipe, overrides or [])
    from pipelines.cli.download_models import download_models

    download_models(settings)


@download.command("metrics")
def metric_weights() -> None:
    """Fetch the weights of BERTScore and CheXbert."""
    from pipelines.cli.download_models import download_metrics

    download_metrics()


@download.command()
def openi(
    out: Annotated[str, Option(help="The directory for the two archives.")] = "data/openi",
    url: Annotated[str, Option(help="Where the archives are.")] = "https://openi.nlm.nih.gov/imgs/collections",
) -> None:
    """Fetch Open-i from the National Library of Medicine. Run it again to resume."""
    from pipelines.cli.download_openi import download_openi

    if not isinstance(output_directory := resolve_path(out), Path):
        raise InputError(f"{out}: downloads go to a directory. Copy that to S3 afterwards.")
    download_openi(url, output_directory)


def main(*command: str) -> None:
    try:
        app([*command, *sys.argv[1:]], prog_name="lrta")
    except (InputError, PermissionError) as error:
        # An error from a Ray task carries the worker's traceback around its cause.
        print(f"error: {getattr(error, 'cause', error)}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if not (storage_message := describe_storage_error(error)):
            raise
        print(f"error: {storage_message} Nothing finished is lost: the same command goes on.", file=sys.stderr)
        sys.exit(1)
