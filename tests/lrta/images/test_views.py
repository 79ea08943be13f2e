from lrta.data.sources import read_source
from lrta.images.io import read_image
from lrta.images.views import assign_views, compute_frontal_score


def predict_views(study):
    return assign_views(
        [compute_frontal_score(read_image(image.path)) for image in study.images], [None] * len(study.images)
    )


def test_assign_views_phantoms_are_classified_from_pixels(phantoms):
    for study in phantoms:
        assert predict_views(study) == ["frontal", "lateral"][: len(study.images)]


def test_assign_views_known_view_takes_precedence():
    assert assign_views([5.0, -5.0], ["lateral", "frontal"]) == ["lateral", "frontal"]


def test_assign_views_single_image_with_low_score_stays_lateral():
    assert assign_views([-9.0], [None]) == ["lateral"]


def test_assign_views_held_out_real_images_match_their_labels(shared_data):
    studies = read_source(shared_data / "openi")[-700:-400]
    studies = [study for study in studies if all(image.path.endswith(".jpg") for image in study.images)]
    matches = [
        view == image.view for study in studies for view, image in zip(predict_views(study), study.images, strict=True)
    ]
    assert len(matches) > 200
    assert sum(matches) / len(matches) > 0.99
