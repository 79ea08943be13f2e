import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lrta.families.biomic.model import BiomicModel
from lrta.models.vision.features import ViewPairFeatures


@pytest.fixture(scope="module")
def results_directory(demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("losses")
    script = Path(__file__).with_name("record_losses.py")
    subprocess.run([sys.executable, script, demo.directory, directory], check=True, timeout=600)
    return directory


def read_losses(directory):
    return torch.load(directory / "recorded.pt")["losses"]


@pytest.mark.parametrize("stage", range(4))
def test_loss_on_two_zero_workers_matches_one_worker(results_directory, stage):
    one_worker = read_losses(results_directory / "1-0-cache")
    assert one_worker[-1] < one_worker[0] - 0.3
    assert read_losses(results_directory / f"2-{stage}-cache") == pytest.approx(one_worker, rel=1e-4)


@pytest.mark.parametrize("configuration", ["1-0-accumulate", "1-2-offload", "2-2-accumulate", "2-3-offload"])
def test_loss_with_memory_saving_settings_is_unchanged(results_directory, configuration):
    assert read_losses(results_directory / configuration) == pytest.approx(
        read_losses(results_directory / "1-0-cache"), rel=1e-4
    )


@pytest.mark.parametrize(
    "configuration", ["2-1-cache", "2-2-cache", "2-3-cache", "2-3-offload", "1-0-cache", "1-2-offload"]
)
def test_checkpoint_with_other_worker_count_or_zero_stage_resumes_same_losses(results_directory, configuration):
    resumed = torch.load(results_directory / configuration / "recorded.pt")["resumed"]
    assert resumed == pytest.approx(read_losses(results_directory / "1-0-cache")[2:], rel=1e-4)


def test_loss_on_streamed_images_matches_cached_features(results_directory):
    assert read_losses(results_directory / "2-2-stream") == pytest.approx(
        read_losses(results_directory / "2-2-cache"), rel=1e-4
    )


@pytest.mark.parametrize("stage", [2, 3])
def test_export_of_sharded_model_reproduces_logits(results_directory, stage):
    directory = results_directory / f"2-{stage}-cache"
    recorded = torch.load(directory / "recorded.pt")
    model = BiomicModel.load(directory / "writer")
    logits, _ = model(ViewPairFeatures(*recorded["features"]), recorded["tag_ids"], recorded["report_ids"])
    torch.testing.assert_close(logits, recorded["logits"])


@pytest.fixture
def edge_cases(results_directory):
    """The records of one worker, and of two ZeRO-2 workers."""
    return [torch.load(results_directory / name / "recorded.pt") for name in ("1-0-accumulate", "2-2-accumulate")]


def test_validation_of_an_odd_count_on_two_workers_has_each_study_once_in_order(edge_cases):
    one_worker, two_workers = (recorded["validated"] for recorded in edge_cases)
    assert len(set(one_worker)) == 7
    assert two_workers == one_worker


def test_training_with_fewer_studies_than_batch_size_uses_micro_batches(edge_cases):
    one_worker, two_workers = (recorded["small_dataset_losses"] for recorded in edge_cases)
    assert one_worker[1] < one_worker[0]
    assert two_workers == pytest.approx(one_worker, rel=1e-4)


def test_layerdrop_is_rejected_only_with_sharded_gradients(edge_cases):
    one_worker, two_workers = (recorded.get("layerdrop_error") for recorded in edge_cases)
    assert one_worker is None
    assert "LayerDrop probability of 0.1" in two_workers
