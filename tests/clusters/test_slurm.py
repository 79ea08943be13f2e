import getpass
import re
import socket
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "lrta.sbatch"
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=3
PartitionName=all Nodes=ALL Default=YES
"""


def run_command(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def slurm_node(private_network, program, start_command, wait_until, monkeypatch, tmp_path):
    daemons = [program("slurmctld"), program("slurmd")]
    # SLURM resolves no name on a machine whose only address is 127.0.0.1.
    run_command("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")
    values = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "directory": tmp_path}
    (tmp_path / "slurm.conf").write_text(CONFIG.format(**values))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    for daemon in daemons:
        start_command(daemon, "-D")
    wait_until(lambda: subprocess.run(["sinfo", "-ho%t"], capture_output=True, text=True).stdout.strip() == "idle", 60)
    yield
    run_command("scancel", "--me")
    wait_until(lambda: not run_command("squeue", "-h"))


def test_sbatch_with_two_jobs_on_one_node_saves_and_requeues_before_time_limit(
    slurm_node, small_run, wait_until, tmp_path
):
    def submit_job(name, task_count, *settings):
        log = tmp_path / f"{name}.log"
        log.touch()
        options = ["--parsable", f"--ntasks-per-node={task_count}", "--cpus-per-task=1", f"--output={log}"]
        return run_command("sbatch", *options, SCRIPT, *small_run.build_command(tmp_path / name, *settings)[1:]), log

    def get_job_state(job):
        return re.search(r"JobState=(\w+)", run_command("scontrol", "show", "job", job))[1]

    def search_log(log, pattern):
        assert get_job_state(multi_task_job) != "FAILED", log.read_text()
        return re.search(pattern, log.read_text())

    # Two tasks on one node simulate two nodes.
    multi_task_job, log = submit_job("spread", 2, "compute.workers=2", "tagger.steps=100000")
    single_task_job, single_log = submit_job("single", 1, "tagger.steps=10")
    wait_until(lambda: get_job_state(multi_task_job) == get_job_state(single_task_job) == "RUNNING")
    wait_until(lambda: get_job_state(single_task_job) not in ("RUNNING", "COMPLETING"), 400)
    assert get_job_state(single_task_job) == "COMPLETED", single_log.read_text()
    wait_until(lambda: search_log(log, "2 cpu worker") and small_run.get_saved_step(tmp_path / "spread"), 300)

    run_command("scontrol", "update", f"JobId={multi_task_job}", "TimeLimit=10")
    saved_step = wait_until(lambda: search_log(log, r"saved at step ([\d,]+)"))[1]
    run_command("scontrol", "update", f"JobId={multi_task_job}", "TimeLimit=60")
    wait_until(lambda: search_log(log, f"goes on from step {saved_step}"), 300)
    assert "Traceback" not in log.read_text()
