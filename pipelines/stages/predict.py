"""Generate a report for every study of a source or data set, through Ray Data."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from lrta.data.csv_io import write_table
from lrta.data.study import Study, StudyImage
from lrta.errors import InputError, format_counts
from lrta.evaluation.predictions import write_predictions
from lrta.inference.judge import Judge
from lrta.inference.schemas import GenerationOptions, Report
from lrta.settings import ComputeSettings, JudgeSettings
from lrta.storage.fingerprint import compute_fingerprint, get_file_signatures
from lrta.storage.io import Location, ensure_local_path, list_directory, read_json, write_json
from lrta.storage.layout import MANIFEST, read_model_manifest
from lrta.storage.output_files import OutputFiles
from lrta.text.sections import ReportSections
from lrta.utils import split_into_chunks
from pipelines.cluster.nodes import check_shared_images, check_shared_locations
from pipelines.cluster.resources import plan_resources
from pipelines.cluster.streaming import map_chunks_with_model, track_progress
from pipelines.console import print_status

_CHUNK_STUDIES = 32

Outcome = Report | str  # A report, or the reason why there is none.
Request = tuple[list[StudyImage], str]  # The images and the indication.


def predict(
    model: Location, studies: list[Study], output: OutputFiles, work_directory: Location, judge_settings: JudgeSettings
) -> None:
    """`output` names the predictions, then the skipped studies. Finished chunks are saved in `work_directory`."""
    chunk_paths = _predict_chunks(model, studies, work_directory, judge_settings)
    saved_outcomes = (outcome for path in chunk_paths for outcome in read_json(path))
    selectors: Counter[str] = Counter()
    skipped: dict[str, str] = {}

    def iterate_reports() -> Iterator[tuple[str, ReportSections]]:
        for study, outcome in zip(studies, saved_outcomes, strict=True):
            if isinstance(outcome, str):
                skipped[study.study_id] = study.fault or outcome
            else:
                selectors[outcome["selector"]] += 1
                yield study.study_id, ReportSections(outcome["findings"], outcome["impression"])

    predictions_name, skipped_name = output.names
    with output.write() as directory:
        write_predictions(directory / predictions_name, iterate_reports())
        if len(skipped) == len(studies):
            raise InputError(f"Every study was refused: {format_counts(Counter(skipped.values()))}. Check the images.")
        if skipped:
            write_table(directory / skipped_name, ["study_id", "reason"], skipped.items())
    report_count = len(studies) - len(skipped)
    print_status(
        f"{report_count:,} research drafts are in {output.directory / predictions_name}. "
        f"Selector: {format_counts(selectors)}"
    )
    if skipped:
        print_status(f"{len(skipped):,} studies were skipped; their reasons are in {output.directory / skipped_name}")


def _predict_chunks(
    model: Location, studies: list[Study], work_directory: Location, judge_settings: JudgeSettings
) -> list[Location]:
    """Return the file of each chunk's outcomes. A file is named after its inputs, so a rerun skips those that exist."""
    image_paths = [image.path for study in studies for image in study.images]
    check_shared_locations([model / MANIFEST])
    check_shared_images(image_paths)
    # Only images and indications go to the workers, so nothing from a report can reach the model.
    chunks = split_into_chunks(
        [([] if study.fault else study.images, study.indication) for study in studies], _CHUNK_STUDIES
    )
    signatures = dict(zip(image_paths, get_file_signatures(image_paths), strict=True))
    model_key = compute_fingerprint(read_model_manifest(model)["name"], judge_settings)
    names = []
    for chunk in chunks:
        chunk_signatures = [signatures[image.path] for images, _ in chunk for image in images]
        names.append(f"{compute_fingerprint(model_key, chunk, chunk_signatures, length=24)}.json")

    finished_names = list_directory(work_directory)
    pending_chunks = {name: chunk for name, chunk in zip(names, chunks, strict=True) if name not in finished_names}
    if finished_count := sum(len(chunk) for name, chunk in zip(names, chunks, strict=True) if name in finished_names):
        print_status(f"Resuming: {finished_count:,} of {len(studies):,} studies are already drafted.")
    results = map_chunks_with_model(
        partial(_load_chunk_predictor, model), list(pending_chunks.values()), plan_resources(ComputeSettings())
    )
    # The driver calls the judge, so the workers do not need its API key.
    judged_results = map(partial(_apply_judge, Judge.from_settings(judge_settings)), results)
    chunk_sizes = [len(chunk) for chunk in pending_chunks.values()]
    for name, outcomes in zip(pending_chunks, track_progress("studies", judged_results, chunk_sizes), strict=True):
        write_json(work_directory / name, list(map(_serialize_outcome, outcomes)))
    return [work_directory / name for name in names]


def _serialize_outcome(outcome: Outcome) -> dict[str, str] | str:
    return outcome if isinstance(outcome, str) else outcome.model_dump(include={"findings", "impression", "selector"})


def _apply_judge(judge: Judge | None, outcomes: list[Outcome]) -> list[Outcome]:
    if judge is None:
        return outcomes
    reports = iter(judge.review_reports([outcome for outcome in outcomes if isinstance(outcome, Report)]))
    return [next(reports) if isinstance(outcome, Report) else outcome for outcome in outcomes]


def _load_chunk_predictor(model: Location, device: str) -> Callable[[Sequence[Request]], list[Outcome]]:
    import torch

    from lrta.inference.reporter import Reporter, StudyInput

    reporter = Reporter.load(ensure_local_path(model), device)
    thread_pool = ThreadPoolExecutor(torch.get_num_threads())

    def read_study(images: list[StudyImage], indication: str) -> StudyInput | InputError:
        try:
            study = reporter.read_study([image.path for image in images], [image.view for image in images])
        except InputError as error:
            return error
        return replace(study, choices=GenerationOptions.model_construct(indication=indication))

    def predict_chunk(chunk: Sequence[Request]) -> list[Outcome]:
        studies = list(thread_pool.map(read_study, *zip(*chunk, strict=True)))
        reports = iter(reporter.generate_batch([study for study in studies if isinstance(study, StudyInput)]))
        results = (study if isinstance(study, InputError) else next(reports) for study in studies)
        return [result.reason if isinstance(result, InputError) else result for result in results]

    return predict_chunk
