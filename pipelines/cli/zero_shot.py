"""Write a vision model's predictions for a test split. Reports already in the file are not requested again."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from lrta.data.study import Study
from lrta.errors import InputError, format_counts
from lrta.evaluation.predictions import read_predictions, write_predictions
from lrta.evaluation.references import read_references
from lrta.inference.openai_client import KEY_VARIABLE, ChatClient, ChatCompletionError
from lrta.inference.zero_shot import request_zero_shot_report
from lrta.storage.fingerprint import compute_fingerprint
from lrta.storage.io import Location, write_json
from lrta.storage.output_files import OutputFiles
from lrta.text.sections import ReportSections
from pipelines.console import ProgressReporter, print_status

_CONCURRENT_CALLS = 4
# After one of these errors, the request for every other study would fail too.
_FATAL_ERROR_REASONS = ("no connection", "HTTP 401", "HTTP 403", "HTTP 404")


def run_zero_shot(
    client: ChatClient, source: Location, cohort: str | None, output_file: Location, replace: bool
) -> None:
    studies = read_references(source, cohort).scored_studies
    fingerprint = compute_fingerprint(client.url, client.model, source)
    fingerprint_file = output_file.with_name(f"{output_file.name}.origin")
    is_resumable = (
        output_file.is_file()
        and fingerprint_file.is_file()
        and fingerprint_file.read_bytes().strip() == json.dumps(fingerprint).encode()
    )
    if output_file.exists() and not (is_resumable or replace):
        raise InputError(
            f"{output_file}: holds another system's or source's predictions. Name a new file, or add --replace."
        )
    output = OutputFiles("zero-shot", output_file.parent, [output_file.name, fingerprint_file.name], replace)
    output.check_replaceable()
    reports = {study.study_id: ReportSections() for study in studies}
    if is_resumable:
        reports |= read_predictions(output_file)
    pending_studies = [study for study in studies if not reports[study.study_id].text]
    failures: Counter[str] = Counter()

    def request_report(study: Study) -> None:
        try:
            reports[study.study_id] = request_zero_shot_report(client, study)
        except (InputError, ChatCompletionError) as failure:
            reason = failure.reason if isinstance(failure, InputError) else str(failure)
            if reason in _FATAL_ERROR_REASONS:
                raise InputError(f"{client.url}: {reason}. Check it, the model and {KEY_VARIABLE}.") from None
            failures[reason] += 1

    print_status(f"Sending the images of {len(pending_studies):,} studies to {client.url}")
    pool = ThreadPoolExecutor(_CONCURRENT_CALLS)
    progress = ProgressReporter("studies")
    try:
        for completed_count, _ in enumerate(pool.map(request_report, pending_studies), start=1):
            progress.update(completed_count, len(pending_studies))
    finally:
        pool.shutdown(cancel_futures=True)
        if any(report.text for report in reports.values()):
            with output.write() as directory:
                write_json(directory / fingerprint_file.name, fingerprint)
                write_predictions(directory / output_file.name, reports.items())
    if not any(report.text for report in reports.values()):
        raise InputError(f"No study got a report: {format_counts(failures)}. Check that the model reads images.")
    print_status(
        f"Without an answer, and so empty: {format_counts(failures)}.\nNext:\n  lrta score {output_file} {source}"
    )
