"""Scores as plain text."""

from collections.abc import Iterable, Mapping
from typing import Any

HEADLINE = {
    "findings_f1": "Findings F1",
    "bleu_1": "BLEU-1",
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "distinct_reports": "Distinct",
}


def format_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [
        ["", *columns],
        *([name, *(format_cell(row.get(column, "")) for column in columns)] for name, row in rows.items()),
    ]
    name_width, *cell_widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    aligned_lines = []
    for name, *cells in lines:
        aligned_cells = [cell.rjust(width) for cell, width in zip(cells, cell_widths, strict=True)]
        aligned_lines.append("  ".join([name.ljust(name_width), *aligned_cells]).rstrip())
    return "\n".join(aligned_lines)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return str(value)


def format_score(scores: Mapping[str, float], key: str) -> str:
    if key not in scores:
        return ""
    interval = f" ({scores[f'{key}_low']:.3f}-{scores[f'{key}_high']:.3f})" if f"{key}_low" in scores else ""
    return f"{scores[key]:.3f}{interval}"


def format_headline_table(systems: Mapping[str, Mapping[str, float]]) -> str:
    def format_row(scores: Mapping[str, float]) -> dict[str, Any]:
        cells = {heading: scores[key] for key, heading in HEADLINE.items()}
        return cells | {HEADLINE["findings_f1"]: format_score(scores, "findings_f1")}

    return format_table({name: format_row(scores) for name, scores in systems.items()})


def list_score_names(scores: Mapping[str, float]) -> list[str]:
    return [name for name in scores if not name.endswith(("_low", "_high")) and "_section_" not in name]


def format_full_table(scores: Mapping[str, float]) -> str:
    prefixes = {"report": "", "findings section": "findings_section_", "impression section": "impression_section_"}
    columns = {heading: prefix for heading, prefix in prefixes.items() if f"{prefix}bleu_4" in scores}
    rows = {
        name: {heading: format_score(scores, prefix + name) for heading, prefix in columns.items()}
        for name in list_score_names(scores)
    }
    return format_table(rows)


def format_method_notes(details: Mapping[str, Any]) -> str:
    lines = [
        f"{details['studies']:,} studies, by the {details['protocol']} protocol. Intervals: {details['intervals']}.",
        f"Findings F1: {details['findings_f1']}.",
    ]
    if "chexbert" not in details["not_computed"]:
        lines.append(f"chexbert_*: {details['chexbert']}.")
    by_reason: dict[str, list[str]] = {}
    for name, reason in details["not_computed"].items():
        by_reason.setdefault(reason, []).append(name)
    lines += [f"Not computed: {', '.join(names)}. {reason}" for reason, names in by_reason.items()]
    return "\n".join(lines)


def format_warnings(warnings: Iterable[str]) -> list[str]:
    return [f"warning: {warning}" for warning in warnings]
