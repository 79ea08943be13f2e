import pytest

from lrta import InputError
from lrta.data.study import Study, StudyImage
from lrta.data.validation import StudyFilterResult, check_drop_fraction, check_image, filter_studies


def test_filter_studies_unusable_studies_each_get_a_drop_reason(pair, tmp_path):
    frontal, lateral = pair
    (tmp_path / "empty.png").touch()
    paths_by_study = {
        "good": [lateral, frontal],
        "one bad file": [frontal, tmp_path / "empty.png"],
        "only lateral": [lateral],
        "missing": [tmp_path / "missing.png"],
        "empty": [tmp_path / "empty.png"],
        "none": [],
    }
    studies = [
        Study(name, name, [StudyImage(str(path)) for path in paths], "Clear.") for name, paths in paths_by_study.items()
    ]
    studies.append(Study("silent", "silent", [StudyImage(str(frontal))]))

    filter_result = filter_studies(
        studies, {image.path: check_image(image.path) for study in studies for image in study.images}
    )

    assert [[image.view for image in study.images] for study in filter_result.valid_studies] == [
        ["lateral", "frontal"],
        ["frontal"],
    ]
    assert filter_result.skipped_images == 1
    assert filter_result.dropped == {
        "only lateral": "no frontal image",
        "missing": "image file not found",
        "empty": "empty image file",
        "none": "no image listed",
        "silent": "no report",
    }


def test_check_drop_fraction_majority_dropped_raises_unless_partial():
    studies = [Study(str(index), "", source="small" if index < 3 else "large") for index in range(20)]
    filter_result = StudyFilterResult(studies[2:], {"0": "no report", "1": "no report"}, 0)
    with pytest.raises(InputError, match=r"small: 2 of 3 studies are unusable \(2 no report\).*--partial"):
        check_drop_fraction(studies, filter_result, partial=False)
    check_drop_fraction(studies, filter_result, partial=True)
