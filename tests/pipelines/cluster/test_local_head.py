import json

import httpx


def submit_job(head, *job):
    return head.run("ray", "job", "submit", "--address", head.address, "--", "python", "-m", *job)


def test_head_listens_on_loopback_and_requires_token(head, listening_addresses):
    assert f"ray job submit --address {head.address}" in head.printed
    assert listening_addresses(head.process) == {"127.0.0.1"}
    assert httpx.get(f"{head.address}/api/jobs/", trust_env=False).status_code == 401


def test_prepare_as_ray_job_writes_dataset(head, phantom_table, tmp_path):
    assert submit_job(head, "pipelines.prepare", phantom_table, "--out", tmp_path / "dataset").returncode == 0
    assert json.loads((tmp_path / "dataset" / "summary.json").read_text())["studies"] == 40


def test_ray_job_with_relative_output_path_fails(head, phantom_table):
    result = submit_job(head, "pipelines.prepare", phantom_table, "--out", "relative")
    assert result.returncode != 0
    assert "Make it absolute" in result.stdout
