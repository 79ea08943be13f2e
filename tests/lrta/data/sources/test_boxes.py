import pytest
import torch

from lrta import InputError
from lrta.data.sources import read_boxes
from lrta.data.sources.boxes import REGION_NAMES, read_box_table
from lrta.models.vision.detector import RegionDetector
from lrta.training.detector_task import compute_mean_iou, group_boxes_by_image


def test_read_boxes_user_box_table_yields_only_boxes_of_given_studies(phantom_table, phantoms):
    boxes = list(read_boxes([phantom_table], phantoms[:2]))
    assert {box.image for box in boxes} == {study.images[0].path for study in phantoms[:2]}
    assert [box.region for box in boxes[:3]] == ["right lung", "left lung", "cardiac silhouette"]


@pytest.mark.parametrize(
    ("row", "message"),
    [("a.png,rigth lung,0,0,1,1", "Did you mean right lung"), ("a.png,spine,10,10,90,90", "fractions of the image")],
)
def test_read_box_table_invalid_row_error_names_its_line(row, message, tmp_path):
    (tmp_path / "boxes.csv").write_text(f"image,region,x1,y1,x2,y2\n{row}")
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        list(read_box_table(tmp_path / "boxes.csv"))


def test_region_detector_unannotated_regions_get_the_offset_of_annotated_ones():
    detector = RegionDetector(4)
    tokens = torch.zeros(1, 64, 4)
    atlas = detector.usual.clone()
    shifted_boxes = [
        ("a", name, *(atlas[REGION_NAMES.index(name)] + 0.05).tolist()) for name in ("right lung", "left lung")
    ]
    target_boxes = group_boxes_by_image(shifted_boxes)["a"][None]
    detector.initialize_from_data(tokens, target_boxes)

    predicted_boxes = detector.predict_boxes(tokens).detach()
    assert compute_mean_iou(predicted_boxes, target_boxes) == pytest.approx(1)
    torch.testing.assert_close(
        predicted_boxes[0, REGION_NAMES.index("carina")], atlas[REGION_NAMES.index("carina")] + 0.05
    )
