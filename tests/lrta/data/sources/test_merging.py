import json
from itertools import permutations
from pathlib import Path

import pytest

from lrta import InputError
from lrta.data.sources import read_source
from lrta.data.summary import build_summary, format_summary
from lrta.data.validation import StudyFilterResult

CHEXPERT_HEADER = "path_to_image,frontal_lateral,section_findings,section_impression,split"
STUDY = "train/patient00003/study1"


def join_lines(*lines):
    return "\n".join(lines)


def count_conflicts(studies):
    return build_summary(StudyFilterResult(studies, {}, 0))["notes"].get("with conflicting rows in the source", 0)


def list_image_names(study):
    return [Path(image.path).name for image in study.images]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_chexpert_conflicting_rows_keep_longest_text_and_its_labels(order, write_file):
    rows = ["1.jpg,Frontal,Mild edema.,Edema.,train", "2.jpg,Lateral,The heart is enlarged.,,train", "3.jpg,,,,"]
    labels = [{"Edema": 1.0}, {"Cardiomegaly": 1.0}, {"No Finding": 1.0}]
    records = [json.dumps({"path_to_image": f"{STUDY}/{index + 1}.jpg"} | labels[index]) for index in order]
    write_file("findings_fixed.json", join_lines(*records))
    table = write_file(
        "df_chexpert_plus_1.csv", join_lines(CHEXPERT_HEADER, *(f"{STUDY}/{rows[index]}" for index in order))
    )
    (study,) = read_source(table)
    assert (study.findings, study.impression) == ("The heart is enlarged.", "Edema.")
    assert (study.tags, study.split, list_image_names(study)) == (
        ["cardiomegaly"],
        "train",
        ["1.jpg", "2.jpg", "3.jpg"],
    )
    assert "studies with conflicting rows in the source: 1" in format_summary(
        build_summary(StudyFilterResult([study], {}, 0))
    )


@pytest.mark.parametrize("empty", ["", "NA", "nan"])
def test_chexpert_empty_cell_erases_nothing_and_is_no_conflict(empty, write_file):
    rows = [f"{STUDY}/1.jpg,Frontal,Edema.,Edema.,train", f"{STUDY}/2.jpg,Lateral,{empty},{empty},train"]
    studies = read_source(write_file("df_chexpert_plus_1.CSV", join_lines(CHEXPERT_HEADER, *rows)))
    assert (studies[0].report.text, count_conflicts(studies)) == ("Edema. Edema.", 0)


@pytest.mark.parametrize("step", [1, -1])
def test_chexpert_conflicting_labels_of_equal_findings_give_their_union(step, write_file):
    rows = [f"{STUDY}/{name}.jpg,,Abnormal.,,train" for name in "12"] + ["train/patient00004/study1/1.jpg,,A.,,train"]
    records = [{"path_to_image": f"{STUDY}/1.jpg", "Edema": 1}, {"path_to_image": f"{STUDY}/2.jpg", "Fracture": 1}]
    write_file("findings_fixed.json", join_lines(*map(json.dumps, records[::step])))
    studies = read_source(write_file("df_chexpert_plus_1.csv", join_lines(CHEXPERT_HEADER, *rows[::step])))
    assert ([study.tags for study in studies], count_conflicts(studies)) == ([["edema", "fracture"], None], 1)


def test_chexpert_row_without_image_path_is_rejected(write_file):
    with pytest.raises(InputError, match="line 2: path_to_image"):
        read_source(write_file("df_chexpert_plus_1.csv", join_lines(CHEXPERT_HEADER, "Total,,,,")))


@pytest.mark.parametrize("step", [1, -1])
def test_r2gen_conflicting_entries_keep_longest_report_and_test_split(step, write_file):
    def make_entry(name, report):
        return {"id": name, "study_id": 5, "report": report, "image_path": [f"{name}.jpg"]}

    training = [make_entry("a", "Mild edema."), make_entry("b", "Clear.")][::step]
    annotation = {"train": training, "val": [], "test": [make_entry("c", "")]}
    (study,) = read_source(write_file("annotation.json", json.dumps(annotation)))
    assert (study.findings, study.split, list_image_names(study)) == (
        "Mild edema.",
        "test",
        ["a.jpg", "b.jpg", "c.jpg"],
    )
    assert count_conflicts([study]) == 1


@pytest.mark.parametrize("step", [1, -1])
def test_mimic_conflicting_rows_give_an_order_independent_result(step, write_file, tmp_path):
    tables = {
        "metadata": ["dicom_id,subject_id,study_id,StudyDate,StudyTime", "a,10000001,5,21800506,1", "b,10000001,5,,"],
        "split": ["study_id,split", "5,test", "5,train"],
        "negbio": ["study_id,Cardiomegaly", "5,1.0", "5,"],
    }
    for name, (header, *rows) in tables.items():
        write_file(f"mimic-cxr-2.0.0-{name}.csv", join_lines(header, *rows[::step]))
    for directory, text in zip(["p10", "p11"], ["FINDINGS: Big heart.", ""][::step], strict=True):
        write_file(f"files/{directory}/s5.txt", text)
    (study,) = read_source(tmp_path)
    assert (study.findings, study.split, study.tags) == ("Big heart.", "test", ["cardiomegaly"])
    assert (study.time, list_image_names(study), count_conflicts([study])) == ("21800506T000001", ["a.jpg", "b.jpg"], 1)


@pytest.mark.parametrize("step", [1, -1])
def test_openi_repeated_sections_and_files_erase_nothing(step, write_file, tmp_path):
    sections = ['<AbstractText Label="FINDINGS">Big heart.</AbstractText>', '<AbstractText Label="FINDINGS"/>'][::step]
    for directory, content in zip("ab", ["".join(sections), ""][::step], strict=True):
        write_file(f"ecgen-radiology/{directory}/1.xml", f"<eCitation>{content}</eCitation>")
    (study,) = read_source(tmp_path)
    assert (study.findings, count_conflicts([study])) == ("Big heart.", 1)


def test_openi_repeated_projection_row_gives_one_image(write_file):
    write_file("indiana_projections.csv", "uid,filename,projection\n1,a.png,Frontal\n1,a.png,\n")
    (study,) = read_source(write_file("indiana_reports.csv", "uid,findings,impression\n1,Clear.,\n"))
    assert [image.view for image in study.images] == ["frontal"]
