import pytest

from lrta import Reporter


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["llama", "phi3"])
def test_maira_on_gpu_scores_above_shuffled_images_and_matches_cpu(
    run_on_gpu, read_scores, model_type, phantoms, tmp_path
):
    run_on_gpu("run", "demo-maira", tmp_path / "run", f"maira.llm.config.model_type={model_type}")
    scores = read_scores(tmp_path / "run")
    assert scores["shuffled_images"]["findings_f1"] < 0.5 < 0.8 <= scores["model"]["findings_f1"]

    gpu, cpu = (Reporter.load(tmp_path / "run", device) for device in ("cuda", "cpu"))
    studies = [[image.path for image in study.images] for study in phantoms[:20]]
    assert sum(gpu.generate(paths, 1).sections == cpu.generate(paths, 1).sections for paths in studies) >= 18
