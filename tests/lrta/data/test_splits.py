from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from lrta.data.splits import assign_splits, select_pretraining_patients
from lrta.data.study import Study


def make_studies(count, split=None, prefix="patient"):
    return [Study(str(index), f"{prefix} {index // 2}", split=split) for index in range(count)]


def count_splits(studies):
    return Counter(study.split for study in studies)


def test_assign_splits_any_order_or_other_source_gives_the_same_80_10_10_split():
    single_source = make_studies(200)
    reordered = make_studies(200)[::-1]
    assign_splits([single_source])
    assign_splits([make_studies(50, prefix="other"), reordered])
    assert count_splits(single_source) == {"train": 160, "validation": 20, "test": 20}
    assert reordered[::-1] == single_source


def test_assign_splits_missing_test_split_is_sampled_from_training():
    studies = make_studies(200, "train") + make_studies(4, "validation", prefix="other")
    assign_splits([studies])
    assert count_splits(studies[:200]) == {"train": 180, "test": 20}
    assert count_splits(studies[200:]) == {"validation": 4}


def test_assign_splits_overlap_with_published_test_split_drops_training_studies():
    published = make_studies(2, "test")
    overlapping = make_studies(2, "train")
    unsplit = make_studies(2)
    assign_splits([unsplit, overlapping, published])
    assert [study.fault for study in overlapping] == ["patient is in a held-out split"] * 2
    assert count_splits(study for study in published + unsplit if not study.fault) == {"test": 4}


@given(st.lists(st.lists(st.tuples(st.integers(0, 30), st.sampled_from([None, "train", "validation", "test"])))))
def test_assign_splits_arbitrary_sources_put_no_patient_in_two_splits(rows):
    sources = [[Study("", str(patient), split=split) for patient, split in source_rows] for source_rows in rows]
    assign_splits(sources)
    patient_split_pairs = {
        (study.patient_id, study.split) for studies in sources for study in studies if not study.fault
    }
    assert len(patient_split_pairs) == len({study.patient_id for studies in sources for study in studies})


def test_select_pretraining_patients_fraction_gives_proportional_count():
    assert len(select_pretraining_patients(make_studies(200), 0.9)) == 90
