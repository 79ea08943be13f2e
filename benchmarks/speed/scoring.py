"""The whole `lrta score` command, against pycocoevalcap on texts that are read and split for it."""

import random
import tempfile
from pathlib import Path

from inputs import read_split, run_lrta_command
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from timing import compare_with_peers

from lrta.evaluation.predictions import write_predictions
from lrta.evaluation.text_metrics import to_coco_format
from lrta.text.sections import ReportSections, split_sentences, split_words

source_reports = [
    [split_sentences(text) for text in (study.findings, study.impression)] for study in read_split("train")
]
pools = [[sentence for source_report in source_reports for sentence in source_report[section]] for section in range(2)]


def generate_reports(count, seed):
    """Keep the source reports' sentence counts, with sentences from all of them, so that duplicates are rare."""
    rng = random.Random(seed)
    return [
        ReportSections(
            *(" ".join(rng.choices(pool, k=len(section))) for pool, section in zip(pools, source_report, strict=True))
        )
        for source_report in rng.choices(source_reports, k=count)
    ]


def benchmark_scoring(count, rounds, directory):
    predictions, references = (generate_reports(count, seed) for seed in range(2))
    coco = [to_coco_format([split_words(report.text) for report in reports]) for reports in (references, predictions)]
    files = [Path(directory, name) for name in ("predictions.csv", "references.csv")]
    for file, reports in zip(files, (predictions, references), strict=True):
        write_predictions(file, ((str(index), report) for index, report in enumerate(reports)))

    def run_pycocoevalcap(_):
        return Bleu(4).compute_score(*coco, verbose=0), Rouge().compute_score(*coco), Cider().compute_score(*coco)

    title = f"lrta score on {count:,} reports"
    compare_with_peers(
        title,
        lambda _: run_lrta_command("score", *files, "--metrics=none", "--json"),
        {"pycocoevalcap": run_pycocoevalcap},
        rounds,
    )


with tempfile.TemporaryDirectory() as temporary_directory:
    benchmark_scoring(1000, 2, temporary_directory)
    benchmark_scoring(30_000, 1, temporary_directory)
