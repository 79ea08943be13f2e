"""The summary that a command prints after an evaluation."""

import shlex

from lrta.evaluation.results import DETAILS_FILE, SCORES_FILE
from lrta.inference.schemas import NOTICE
from lrta.storage.io import Location, read_json
from lrta.storage.layout import HISTORY
from pipelines.reporting import CASES, REPORT
from pipelines.reporting.text import format_headline_table, format_method_notes, format_warnings
from pipelines.run.run_directory import RunDirectory

ORACLE_NOTE = "Oracle rows read the reference reports: they are an upper bound, not a result."


def format_evaluation_summary(run: RunDirectory, model: Location) -> str:
    systems = read_json(run.evaluation / SCORES_FILE)
    details = read_json(run.evaluation / DETAILS_FILE)
    lines = ["", f"Test split: {details['studies']:,} studies of {details['data']}.", format_headline_table(systems)]
    for stage, stage_history in read_json(model / HISTORY).items():
        failures = [f"{stage}: the trial {name} failed: {cause}." for name, cause in stage_history["failed"].items()]
        lines = failures + lines
    if selectors := details.get("selectors"):
        lines += ["", "Selectors:", format_headline_table(selectors)]
        lines += [f"  {count:,} decided by {selector}" for selector, count in details["decided_by"].items()]
    if any("oracle" in name for name in [*systems, *(selectors or [])]):
        lines.append(ORACLE_NOTE)
    lines += [format_method_notes(details), *format_warnings(details["warnings"])]
    lines += [NOTICE, "", f"Scores and predictions: {run.evaluation}"]
    lines += [f"  {REPORT} can be shared; {CASES} holds patient data.", "Curves:"]
    lines += [f"  {command}" for command in run.tracker.get_viewer_commands()]
    return "\n".join([*lines, "Next:", f"  lrta serve {shlex.quote(str(model))}"])
