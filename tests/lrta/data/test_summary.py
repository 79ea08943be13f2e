from lrta.data.study import Study, StudyImage
from lrta.data.summary import build_summary, format_summary
from lrta.data.validation import StudyFilterResult


def test_build_summary_untagged_source_counts_cross_split_duplicates_and_extracted_tags():
    rows = [("train", "a", "Edema."), ("train", "b", "Fine."), ("test", "a", "EDEMA."), ("validation", "c", "Fine.")]
    rows += [("test", "d", "Other."), ("test", "d", "Other.")]
    studies = [Study("", "", [StudyImage("", "frontal", digest)], text, split=split) for split, digest, text in rows]
    summary = build_summary(StudyFilterResult(studies, {}, 0))
    assert summary["duplicates_across_splits"] == {"reports": 2, "images": 1}
    assert summary["tags"] == {"edema": 2}
    assert "Shared images inflate scores" in format_summary(summary)


def test_format_summary_without_newer_keys_gives_the_same_text():
    summary = build_summary(StudyFilterResult([Study("1", "1", findings="Clear.", split="train")], {}, 0))
    expected = format_summary(summary)
    del summary["notes"], summary["patients_across_splits"]
    assert format_summary(summary) == expected
