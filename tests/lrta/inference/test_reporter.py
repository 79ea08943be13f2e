import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from lrta import InputError, Reporter
from lrta.inference.schemas import GenerationOptions


@pytest.fixture(scope="module")
def reporter(demo):
    return Reporter.load(demo.directory)


def test_generate_reversed_image_order_gives_same_candidates(reporter, pair):
    forwards = reporter.generate(pair)
    backwards = reporter.generate(pair[::-1])
    assert forwards.views == backwards.views[::-1] == ["frontal", "lateral"]
    assert forwards.model_dump()["candidates"] == backwards.model_dump()["candidates"]


def test_generate_several_view_pairs_gives_one_candidate_per_pair(reporter, phantoms):
    two_pairs = [study for study in phantoms if len(study.images) == 2][:2]
    report = reporter.generate([image.path for study in two_pairs for image in study.images])
    assert len(report.candidates) == 4 + reporter.generator.config.samples
    assert report.sections == report.candidates[report.selected].sections


def test_generate_without_frontal_view_raises_input_error(reporter, pair):
    with pytest.raises(InputError, match="no frontal chest view"):
        reporter.generate(pair[1:])


def test_generate_noise_image_with_valid_image_raises_input_error(reporter, pair, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (128, 128), np.uint8)).save(tmp_path / "noise.png")
    with pytest.raises(InputError, match=r"noise\.png: does not look like the chest X-rays"):
        reporter.generate([pair[0], tmp_path / "noise.png"])


def test_generate_dicom_files_of_two_patients_raises_input_error(reporter, pair, write_dicom, tmp_path):
    def write_study(*patients):
        images = zip(pair, patients, strict=True)
        return [write_dicom(tmp_path / path.name, Image.open(path), PatientID=patient) for path, patient in images]

    assert reporter.generate(write_study("one", "one")).sections == reporter.generate(pair).sections
    with pytest.raises(InputError, match="different patients"):
        reporter.generate(write_study("one", "two"))


def test_generate_with_options_applies_and_validates_them(reporter, pair):
    report = reporter.generate(pair[::-1], candidates=5, section="impression")
    assert len(report.candidates) == 5
    assert (report.findings, report.impression) == ("", reporter.generate(pair).impression)
    assert {region.image for region in report.regions} == {1}
    with pytest.raises(InputError, match="candidates: Input should be less than or equal to 16"):
        reporter.generate(pair, candidates=17)


def test_generate_same_seed_gives_same_samples_alone_and_batched(demo, pair):
    reporter = Reporter.load(demo.directory)
    # At the default temperature, the demo model's entropy is so low that its samples would be identical.
    reporter.generator.config = replace(reporter.generator.config, temperature=3.0)
    studies = [
        replace(reporter.read_study(pair), choices=GenerationOptions(candidates=3, seed=seed)) for seed in (1, 2)
    ]
    first, second = (
        [candidate.sections for candidate in report.candidates] for report in reporter.generate_batch(studies)
    )
    assert second == [candidate.sections for candidate in reporter.generate(pair, candidates=3, seed=2).candidates]
    assert first[0] == second[0]
    assert first[1:] != second[1:]


def test_reporter_load_copied_model_directory_works_without_ray(demo, reporter, pair, tmp_path):
    model = shutil.copytree(demo.directory / "model", tmp_path / "moved")
    assert {path.suffix for path in model.rglob("*.*")} == {".json", ".safetensors", ".md"}
    script = (
        "import sys; from lrta import Reporter; print(Reporter.load(sys.argv[1]).generate(sys.argv[2:]).findings); "
        "assert not {'ray', 'deepspeed'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, model, *pair], text=True)
    assert output.strip() == reporter.generate(pair).findings


def test_reporter_load_newer_format_version_raises_input_error(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 999}))
    with pytest.raises(InputError, match="Upgrade lrta"):
        Reporter.load(tmp_path)
