import json

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def require_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def run_on_gpu(lrta):
    """Run a command with one GPU worker and compute.precision=auto."""

    def run(command, recipe, directory, *arguments):
        compute = ["compute.device=cuda", "compute.workers=1", "compute.precision=auto"]
        output = lrta(command, recipe, "--out", directory, *compute, *arguments).stdout
        assert "1 cuda worker(s)" in output
        return output

    return run


@pytest.fixture(scope="session")
def read_scores():
    return lambda run: json.loads((run / "evaluation/scores.json").read_text())
