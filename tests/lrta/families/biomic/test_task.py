import shutil

from lrta.families.biomic.task import BiomicTask
from lrta.models.vision.encoders import RGRG_FILE
from pipelines.run.run_directory import read_finished_settings


def test_ablation_without_regions_builds_beside_an_rgrg_checkpoint(version_1, tmp_path):
    run = version_1 / "run"
    encoders = shutil.copytree(run / "model/encoders", tmp_path / "encoders")
    (encoders / RGRG_FILE).touch()
    (dataset,), (initial_model,) = run.glob("stages/dataset-*"), run.glob("stages/writer-*")
    settings = read_finished_settings(run, ["writer.regions=false"])
    task = BiomicTask(settings, dataset, encoders, run / "model/tagger", initial_model, region_guide=True)
    assert not task.build_model(extract_features=None).guide.has_regions
