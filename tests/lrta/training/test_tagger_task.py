import numpy as np
import pytest

from lrta import InputError
from lrta.data.study import Study
from lrta.settings import TaggerSettings
from lrta.training.tagger_task import find_detectable_findings
from lrta.training.targets import find_frequent_tags


def test_find_detectable_findings_requires_enough_detections_above_chance():
    indices_by_tag = {  # The indices of each tag's positive cases and of its predictions, among 100 studies.
        "cardiomegaly": (range(20), range(10)),
        "pneumothorax": (range(20), []),
        "fracture": (range(2), range(2)),
        "nodule": (range(20), range(0, 100, 2)),
        "left pleural effusion": (range(2), range(2)),
        "right pleural effusion": (range(2, 4), range(2, 4)),
        "hiatal hernia": (range(5), range(5)),
    }
    targets, predicted = (
        np.array([np.isin(range(100), row[column]) for row in indices_by_tag.values()]).T for column in (0, 1)
    )
    assert find_detectable_findings(list(indices_by_tag), predicted, targets) == [
        "cardiomegaly",
        "hiatal hernia",
        "pleural effusion",
    ]


def test_find_frequent_tags_excludes_tag_of_one_patient():
    studies = [Study(f"a{index}", "a", tags=["ward 7 transfer"]) for index in range(5)]
    studies += [Study(f"b{index}", f"b{index}", tags=["edema"]) for index in range(5)]
    assert find_frequent_tags(TaggerSettings(), studies) == ["edema"]


def test_find_frequent_tags_non_english_reports_raise_input_error():
    studies = [Study(str(index), str(index), findings="Kein Pneumothorax.") for index in range(9)]
    with pytest.raises(InputError, match="knows only English"):
        find_frequent_tags(TaggerSettings(), studies)
