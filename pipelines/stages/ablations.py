"""The LRTA paper's three ablations, and oracle tags, as one table."""

from dataclasses import replace

from lrta.evaluation.metric import compute_confidence_intervals
from lrta.evaluation.validation_metrics import compute_basic_metrics
from lrta.storage.io import write_json
from lrta.text.sections import ReportSections
from pipelines.cli.summary import ORACLE_NOTE
from pipelines.console import print_status
from pipelines.recipes import build_settings
from pipelines.reporting.text import format_headline_table, format_warnings
from pipelines.run.run_directory import RunDirectory
from pipelines.stages.evaluate import generate_test_reports, select_reports
from pipelines.stages.export import export_model
from pipelines.stages.sequence import RunDatasets, train_components
from pipelines.stages.training_images import select_test_studies

RESULTS = "ablations.json"
_VARIANTS = {
    "lrta": "tags=oracle",  # It adds a row, and changes nothing else.
    "no_regions": "writer.regions=false",
    "addition_for_ca2": "writer.fusion=addition",
    "plain_bart": "pretrain.epochs=0",
}


def run_ablations(run: RunDirectory, inputs: RunDatasets) -> None:
    """The variants share the run's stage cache. The run's published model is not changed."""
    systems: dict[str, list[ReportSections]] = {}
    for name, override in _VARIANTS.items():
        print_status(f"\n{name}")
        variant_settings = build_settings(run.settings.model_dump(), ["tags=predicted", override])
        variant = replace(run, settings=variant_settings, history={})
        model = export_model(variant, inputs.dataset, train_components(variant, inputs), inputs.on_phantoms)
        # Every variant records the same training images, and so gets the same studies.
        test_studies, warnings = select_test_studies(model, inputs.dataset.directory, run.settings.evaluation.studies)
        generated, _ = generate_test_reports(variant, model, inputs.dataset, test_studies)
        systems[name] = select_reports(generated.candidates, generated.selected)
        systems |= {row.replace("model", name): reports for row, reports in generated.others.items()}

    references = [study.report for study in test_studies]
    scores = {
        name: compute_confidence_intervals(compute_basic_metrics(reports, references))
        for name, reports in systems.items()
    }
    write_json(run.directory / RESULTS, scores)
    for line in format_warnings(warnings):
        print_status(line)
    print_status(
        f"\nTest split: {len(test_studies):,} studies.\n{format_headline_table(scores)}\n"
        f"{ORACLE_NOTE}\nScores: {run.directory / RESULTS}"
    )
