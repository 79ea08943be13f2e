"""Time lrta beside its peers. Usage: python benchmarks/speed LRTA_RUN MAIRA_RUN SOURCE [PART ...]

Each ratio is the peer's time over ours, with its range over the rounds. See docs/speed.md.
"""

import subprocess
import sys
from pathlib import Path

import torch
from timing import ON_GPU

from lrta.hardware import has_fast_bf16

BENCHMARKS = ["training", "grid", "decoding", "serving", "predicting", "scoring"]

inputs = sys.argv[1:4]
benchmarks = sys.argv[4:] or BENCHMARKS
if len(inputs) < 3 or set(benchmarks) - set(BENCHMARKS):
    sys.exit(f"{__doc__}The parts are: {', '.join(BENCHMARKS)}.")
print(f"{torch.get_num_threads()} thread(s), {torch.backends.cpu.get_cpu_capability()}, bf16: {has_fast_bf16('cpu')}")
if ON_GPU:
    print(torch.cuda.get_device_name())
has_failed = False
# One process per benchmark, so that its Ray cluster and models do not affect the next.
for benchmark in benchmarks:
    command = [sys.executable, Path(__file__).with_name(f"{benchmark}.py"), *inputs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        for result in (line for line in script.stdout if line.startswith("* ")):  # The rest is training's progress.
            print(result, end="", flush=True)
    has_failed |= bool(script.returncode)
sys.exit(has_failed)
