import pytest

pytestmark = [pytest.mark.fault, pytest.mark.slow]


def test_training_after_cluster_grows_and_loses_node_finishes_with_fewer_workers(small_run, start_command, s3, cluster):
    (s3 / "data").upload(small_run.table.parent)
    run = s3 / "run"
    environment = {"RAY_ADDRESS": cluster.address}
    arguments = small_run.build_command(
        run, "compute.workers=2", "compute.zero_stage=3", data=s3 / "data" / small_run.table.name
    )
    cluster.start_head()
    nodes = [cluster.add_node()]
    assert "the cluster has 1 CPUs" in start_command(*arguments, **environment).assert_exit_status(2)
    unshared_command = start_command(*small_run.build_command(cluster.disk / "run"), **environment)
    assert "Use shared storage" in unshared_command.assert_exit_status(2)

    command = start_command(*arguments, "compute.autoscaling=true", **environment)
    command.wait_until("Waiting for nodes")
    nodes.append(cluster.add_node())
    command.wait_until(lambda: small_run.get_saved_step(run))
    assert [len(node.find_workers()) for node in nodes] == [1, 1]
    nodes[0].kill()

    resumed_step = int(command.wait_until(r"goes on from step (\d+)")[1])
    command.wait_until(lambda: small_run.get_saved_step(run) > resumed_step)
    command.process.terminate()
    assert "saved at step" in command.assert_exit_status(130)
    assert "goes on from step" in start_command(*arguments, "compute.workers=1", **environment).assert_exit_status(0)
    small_run.assert_matches_uninterrupted(small_run.get_trial_directory(run))
    assert not list(nodes[1].disk.glob("tmp/lrta-*"))
