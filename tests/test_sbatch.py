"""lrta.sbatch and the srun call, with stub programs instead of SLURM."""

import os
import subprocess
from pathlib import Path

import pytest

from pipelines.cluster.slurm import join_slurm_tasks

SCRIPT = Path(__file__).parents[1] / "lrta.sbatch"


@pytest.fixture
def stub_directory(tmp_path, monkeypatch):
    stubs = {"lrta": 'echo "$LRTA_SLURM_TASKS $*"; exit 3', "srun": f'echo "$*" > {tmp_path}/srun.log'}
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return tmp_path


def run_script(**variables):
    return subprocess.run(["bash", SCRIPT, "run", "demo"], env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("variables", "task_count"),
    [
        ({}, 1),
        ({"SLURM_JOB_NUM_NODES": "3"}, 3),
        ({"SLURM_JOB_NUM_NODES": "3", "SLURM_NTASKS_PER_NODE": "2"}, 6),
        ({"SLURM_JOB_NUM_NODES": "3", "SLURM_NTASKS": "4"}, 4),
    ],
)
def test_sbatch_with_unset_variables_derives_task_count(stub_directory, variables, task_count):
    result = run_script(SLURM_JOB_ID="7", **variables)
    assert (result.returncode, result.stdout, result.stderr) == (3, f"{task_count} run demo\n", "")
    assert (stub_directory / "srun.log").read_text().endswith("rm -rf /tmp/lrta-job-7\n")


def test_sbatch_outside_a_job_names_the_cause(stub_directory):
    result = run_script()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert "Submit this script with sbatch" in result.stderr


@pytest.mark.parametrize(("cpus_per_task", "expected"), [("", []), ("8", ["--cpus-per-task=8"])])
def test_other_tasks_joined_without_ntasks_passes_task_count(
    stub_directory, monkeypatch, wait_until, cpus_per_task, expected
):
    monkeypatch.setenv("LRTA_SLURM_TASKS", "2")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", cpus_per_task)
    monkeypatch.setattr("pipelines.cluster.nodes.get_live_nodes", lambda: [{}, {}])
    with join_slurm_tasks("127.0.0.1:6379"):
        arguments = wait_until((stub_directory / "srun.log").read_text).split()
    assert [word for word in arguments if word.startswith(("--ntasks", "--cpus"))] == ["--ntasks=2", *expected]
