import gzip
import json
import zipfile
from pathlib import Path

import pytest

from lrta import InputError
from lrta.data.dataset import fingerprint_source, fingerprint_studies, read_studies
from lrta.data.sources import SourceOptions, read_boxes, read_source
from lrta.storage.fingerprint import compute_fingerprint, fingerprint_files

JPG_DIRECTORY = "physionet.org/files/mimic-cxr-jpg/2.1.0"
TABLES = {
    "metadata": "dicom_id,subject_id,study_id,ViewPosition,Rows,Columns,StudyDate,StudyTime\n"
    "a,10000001,51,AP,3000,2000,21800506,80556.875\nb,10000001,51,LL,3000,2000,21800506,80556.875\n"
    "c,11000002,52,,3000,2000,21800507,213014.5\nd,12000003,53,SWIMMERS,3000,2000,21800508,1\n",
    "split": "dicom_id,study_id,subject_id,split\n"
    "a,51,10000001,train\nb,51,10000001,train\nc,52,11000002,validate\nd,53,12000003,test\n",
    "negbio": "subject_id,study_id,Cardiomegaly,Edema,No Finding,Pleural Effusion\n1,51,1.0,0.0,,-1.0\n2,52,,,1.0,\n",
    "chexpert": "subject_id,study_id,Cardiomegaly,Edema\n1,51,,1.0\n",
}
REPORTS = {
    "files/p10/p10000001/s51.txt": " FINAL REPORT\n INDICATION: ___\n\n FINDINGS:  Big\n heart.\n\n IMPRESSION: Bad.",
    "files/p11/p11000002/s52.txt": " FINAL REPORT\n IMPRESSION: Fine.",
}


@pytest.fixture
def mimic_without_reports(write_file, tmp_path):
    for name, text in TABLES.items():
        write_file(f"in/{JPG_DIRECTORY}/mimic-cxr-2.0.0-{name}.csv.gz", gzip.compress(text.encode()))
    for image in ("p10/p10000001/s51/a.jpg", "p10/p10000001/s51/b.png", "p11/p11000002/s52/c.jpg"):
        write_file(f"in/{JPG_DIRECTORY}/files/{image}")
    return tmp_path / "in"


@pytest.fixture(params=["zip", "sister project", "beside the images"])
def mimic(request, mimic_without_reports, write_file):
    if request.param == "zip":
        with zipfile.ZipFile(mimic_without_reports / JPG_DIRECTORY / "mimic-cxr-reports.zip", "w") as archive:
            for name, text in REPORTS.items():
                archive.writestr(name, text)
    else:
        directory = JPG_DIRECTORY if request.param == "beside the images" else "physionet.org/files/mimic-cxr/2.1.0"
        for name, text in REPORTS.items():
            write_file(f"in/{directory}/{name}", text)
    return mimic_without_reports


def test_read_studies_mimic_gives_sections_splits_tags_views_and_times(mimic):
    first, second, third = studies = read_studies([mimic])
    assert [(study.findings, study.impression) for study in studies] == [
        ("Big heart.", "Bad."),
        ("", "Fine."),
        ("", ""),
    ]
    assert [study.split for study in studies] == ["train", "validation", "test"]
    assert [study.tags for study in studies] == [["cardiomegaly", "pleural effusion"], [], None]
    assert [image.view for study in studies for image in study.images] == ["frontal", "lateral", None, None]
    assert [Path(image.path).exists() for image in first.images + third.images] == [True, True, False]
    assert (first.time, second.patient_id) == ("21800506T080556", "mimic 11000002")
    assert read_source(mimic, SourceOptions(mimic_tags="chexpert"))[0].tags == ["edema"]


def test_read_source_broken_symlinks_affect_only_their_study(mimic):
    for name in ("s53.txt", "d.jpg"):
        (mimic / JPG_DIRECTORY / "files" / "p10" / name).symlink_to("nowhere")
    assert [bool(study.report.text) for study in read_source(mimic)] == [True, True, False]


def test_read_source_mimic_without_reports_raises_input_error(mimic_without_reports):
    with pytest.raises(InputError, match=r"no report texts. Put mimic-cxr-reports\.zip"):
        read_source(mimic_without_reports)


def test_read_source_truncated_table_raises_input_error(mimic):
    table = mimic / JPG_DIRECTORY / "mimic-cxr-2.0.0-split.csv.gz"
    table.write_bytes(table.read_bytes()[:-12])
    with pytest.raises(InputError, match=r"split\.csv\.gz: the file is truncated"):
        read_source(mimic)


def test_read_boxes_imagenome_gives_fractional_coordinates(mimic, write_file, tmp_path):
    def make_region(name, *corners):
        return {"bbox_name": name} | {
            f"original_{key}": value for key, value in zip(["x1", "y1", "x2", "y2"], corners, strict=False)
        }

    objects = [make_region("right lung", -50, 300, 1000, 3300), make_region("spine", 5, 5, 5, 9), make_region("svc")]
    objects.append(make_region("left chest wall", 1, 1, 9, 9))
    for image in "ac":
        write_file(f"boxes/silver_dataset/scene_graph/{image}_SceneGraph.json", json.dumps({"objects": objects}))
    write_file("boxes/silver_dataset/splits/images_to_avoid.csv", "dicom_id\nc\n")
    sources = [mimic, tmp_path / "boxes"]

    studies = read_studies(sources)

    assert list(read_boxes(sources, studies)) == [(studies[0].images[0].path, "right lung", 0, 0.1, 0.5, 1)]
    assert studies[0].study_id == "51"
    with pytest.raises(InputError, match="has only boxes"):
        read_source(tmp_path / "boxes")


@pytest.mark.parametrize("name", ["scene_graph/a_SceneGraph.json", "scene_graph.zip"])
def test_fingerprint_source_changes_with_each_imagenome_file(name, mimic, write_file):
    studies = read_studies([mimic])
    keys = [fingerprint_source(studies, [mimic])]
    assert keys == [compute_fingerprint(fingerprint_studies(studies), fingerprint_files([]))]
    for path, content in [(name, "{}"), (name, "{ }"), ("splits/images_to_avoid.csv", "dicom_id\na\n")]:
        write_file(f"in/imagenome/{path}", content)
        keys.append(fingerprint_source(studies, [mimic]))
    assert len(set(keys)) == 4
    assert fingerprint_source(studies, [mimic]) == keys[-1]
