"""The `generate` and `predict` commands, with the model's own number of candidates."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from inputs import LRTA_RUN, MAIRA_RUN, get_image_paths, read_split, run_lrta_command, write_study_table
from timing import ON_GPU, format_range, measure_seconds, print_comparison

from lrta import InputError, Reporter

EXTRAPOLATED_COUNT = 3000
TIMED_COUNT = 1000 if ON_GPU else 128
LOOP_COUNT = 32
studies = [
    replace(study, study_id=str(index))
    for index, study in enumerate(islice(cycle(read_split("validation")), TIMED_COUNT))
]


def time_predict_command(batch):
    with tempfile.TemporaryDirectory() as directory:
        table = write_study_table(Path(directory, "studies.csv"), batch)
        return measure_seconds(
            run_lrta_command, "predict", LRTA_RUN, table, "--out", Path(directory, "predictions.csv")
        )


def generate_sequentially(reporter, batch):
    for study in batch:
        with suppress(InputError):
            reporter.generate(get_image_paths(study))


for family, run, rounds in [("LRTA", LRTA_RUN, 3), ("MAIRA", MAIRA_RUN, 2)]:
    cold_start_seconds = [
        measure_seconds(run_lrta_command, "generate", run, *get_image_paths(study)) for study in studies[:rounds]
    ]
    print(f"* {family}, lrta generate from a cold start: {format_range(cold_start_seconds, 1)} s", flush=True)

startup_seconds = time_predict_command(studies[:1])
lrta_seconds = (
    startup_seconds + (time_predict_command(studies) - startup_seconds) / (len(studies) - 1) * EXTRAPOLATED_COUNT
)
loop_studies = studies[:: len(studies) // LOOP_COUNT]
reporter = Reporter.load(LRTA_RUN)
generate_sequentially(reporter, loop_studies[:1])
peer_seconds = measure_seconds(generate_sequentially, reporter, loop_studies) / len(loop_studies) * EXTRAPOLATED_COUNT
print_comparison(
    f"lrta predict on {EXTRAPOLATED_COUNT:,} studies, extrapolated",
    "a loop over Reporter.generate",
    [lrta_seconds],
    [peer_seconds],
)
print(f"* It starts in {startup_seconds:.0f} s.")
