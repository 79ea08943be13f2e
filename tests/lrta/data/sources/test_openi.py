import io
import tarfile
from pathlib import Path

import pytest

from lrta import InputError
from lrta.data.sources import SourceOptions, read_source

XML = b"""<eCitation><uId id="CXR1"/><MedlineCitation><Article><Abstract>
<AbstractText Label="INDICATION">Cough</AbstractText><AbstractText Label="FINDINGS"/>
<AbstractText Label="IMPRESSION">Big heart &amp; bent aorta.</AbstractText></Abstract></Article></MedlineCitation>
<MeSH><major>Cardiomegaly/mild</major><major> Aorta, Thoracic/tortuous </major><automatic>x</automatic></MeSH>
<parentImage id="CXR1_1_IM-0001-3001"/></eCitation>"""
IMAGE = "CXR1_1_IM-0001-3001.png"


def build_tgz(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("source_format", ["packed", "unpacked", "kaggle"])
def test_read_source_every_openi_format_gives_the_same_study(source_format, write_file, tmp_path):
    if source_format == "packed":
        write_file("in/NLMCXR_reports.tgz", build_tgz({"ecgen-radiology/1.xml": XML}))
        write_file("in/NLMCXR_png.tgz", build_tgz({f"./{IMAGE}": b"image"}))
    elif source_format == "unpacked":
        write_file("in/NLMCXR_reports/ecgen-radiology/1.xml", XML)
        write_file(f"in/NLMCXR_png/{IMAGE}")
    else:
        reports = 'uid,Problems,indication,findings,impression\n1,"Cardiomegaly;Aorta, Thoracic",Cough,,'
        write_file("in/archive/indiana_reports.csv", reports + "Big heart & bent aorta.")
        write_file("in/archive/indiana_projections.csv", "uid,filename,projection\n1,1_IM-0001-3001.dcm.png,Frontal")
        write_file("in/archive/images/images_normalized/1_IM-0001-3001.jpg")

    (study,) = read_source(tmp_path / "in", SourceOptions(unpack_to=tmp_path / "out"))

    assert (study.study_id, study.patient_id, study.indication) == ("1", "openi 1", "Cough")
    assert (study.findings, study.impression) == ("", "Big heart & bent aorta.")
    assert study.tags == ["aorta, thoracic", "cardiomegaly"]
    assert [Path(image.path).read_bytes() for image in study.images] == [b"image"]


def test_read_source_damaged_report_drops_only_its_study(write_file):
    archive = write_file("NLMCXR_reports.tgz", build_tgz({"r/1.xml": XML, "r/2.xml": XML[:50], "r/._1.xml": b""}))
    assert [study.fault for study in read_source(archive)] == ["", "damaged report"]


def test_read_source_archive_with_traversal_paths_unpacks_inside_its_directory(write_file, tmp_path):
    write_file("in/NLMCXR_reports.tgz", build_tgz({"1.xml": XML}))
    names = ["../../up.png", str(tmp_path / "absolute.png"), "link/through.png"]
    write_file(
        "in/NLMCXR_png.tgz", build_tgz({"link": tmp_path, "link.png": tmp_path} | dict.fromkeys(names, b"image"))
    )
    read_source(tmp_path / "in", SourceOptions(unpack_to=tmp_path / "out"))
    (directory,) = (tmp_path / "out").iterdir()
    assert set(tmp_path.rglob("*.png")) == {directory / Path(name).name for name in names}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_tgz({"1.xml": XML * 100})[:-200], "is truncated"),
        (b"<html>Not found</html>", "is truncated"),
        (build_tgz({"1.xml": bytes(5 * 2**20), "2.bin": bytes(range(256)) * 9999}), "holds a file of over 4 MiB"),
        (build_tgz({f"{index}.bin": bytes(2**22) for index in range(4)}), "200 times its size"),
    ],
    ids=["truncated", "html page", "large file", "decompression bomb"],
)
def test_read_source_invalid_archive_raises_input_error(content, expected_message, write_file):
    with pytest.raises(InputError, match=expected_message):
        read_source(write_file("NLMCXR_reports.tgz", content))


def test_read_source_real_xml_and_kaggle_reports_are_equal(shared_data):
    official = {study.study_id: study for study in read_source(shared_data / "openi-extras" / "NLMCXR_reports.tgz")}
    kaggle = read_source(shared_data / "openi")
    assert (len(official), len(kaggle)) == (3955, 3851)
    assert [study.study_id for study in kaggle if study.report != official[study.study_id].report] == []
