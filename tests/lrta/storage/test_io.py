import os
import time

import pytest

from lrta import InputError
from lrta.data.sources import read_source
from lrta.data.validation import check_image
from lrta.errors import StorageError
from lrta.storage.fingerprint import fingerprint_files
from lrta.storage.io import (
    atomic_write,
    ensure_local_path,
    is_complete,
    list_directory,
    remove_directory,
    resolve_path,
    walk_files,
)
from lrta.storage.s3 import INCOMPLETE, S3Path


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return request.getfixturevalue("s3") / "some directory" if request.param == "s3" else tmp_path / "some directory"


def write_directory(directory, **files):
    with atomic_write(directory) as temporary_path:
        (temporary_path / "inner").mkdir(parents=True)
        for name, content in files.items():
            (temporary_path / "inner" / name).write_bytes(content)


def test_atomic_write_directory_is_replaced_completely_or_not_at_all(directory):
    write_directory(directory, a=b"1", b=b"2")
    assert (ensure_local_path(directory) / "inner/a").read_bytes() == b"1"
    with pytest.raises(TypeError):
        write_directory(directory, a=b"3", b=None)
    assert (ensure_local_path(directory) / "inner/a").read_bytes() == b"1"

    write_directory(directory, a=b"4")
    assert list_directory(directory / "inner") == {"a": False}
    assert (ensure_local_path(directory) / "inner/a").read_bytes() == b"4"
    assert is_complete(directory)
    remove_directory(directory)
    assert not directory.exists()


def test_ensure_local_path_interrupted_upload_raises_input_error(s3):
    write_directory(s3 / "model", a=b"1")
    (s3 / "model" / INCOMPLETE).write_bytes(b"")
    assert not is_complete(s3 / "model")
    with pytest.raises(InputError, match="not completely written"):
        ensure_local_path(s3 / "model")


@pytest.mark.parametrize("count", [2, 40])
def test_fingerprint_files_changes_when_a_file_is_edited_or_removed(directory, count):
    write_directory(directory, **{f"{index}": b"1" for index in range(count)})
    paths = [directory / "inner" / f"{index}" for index in range(count)]
    keys = [fingerprint_files(paths), fingerprint_files(paths)]
    paths[1].write_bytes(b"22")
    keys.append(fingerprint_files(paths))
    paths[0].unlink()
    assert len({*keys, fingerprint_files(paths)}) == 3


def test_read_source_s3_copy_gives_the_same_studies_as_the_local_directory(s3, phantom_table, phantoms):
    (s3 / "data").upload(phantom_table.parent)
    first_image = S3Path.parse(phantoms[0].images[0].path.replace(str(phantom_table.parent), f"{s3}/data"))
    first_image.with_name(f"{first_image.stem}.JPG").write_bytes(
        first_image.read_bytes()
    )  # As if it had been converted.
    first_image.unlink()

    studies = read_source(resolve_path(f"{s3}/data/{phantom_table.name}"))

    assert [study.report for study in studies] == [study.report for study in phantoms]
    image_results = [
        [check_image(image.path) for study in subset[:5] for image in study.images] for subset in (studies, phantoms)
    ]
    assert image_results[0] == image_results[1]
    assert check_image(str(first_image)).fault == "image file not found"


def test_read_source_s3_detects_published_format_and_dicom_files(s3, write_dicom, tmp_path):
    (s3 / "a/nested/indiana_reports.csv").write_bytes(b"uid,findings,impression\n1,Clear.,Normal.\n")
    (s3 / "a/nested/indiana_projections.csv").write_bytes(b"uid,filename\n1,1.dcm.png\n")
    (s3 / "a/nested/images/images_normalized/1.dcm.png").write_bytes(b"picture")
    (s3 / "b/patient/image").upload(write_dicom(tmp_path / "image", [[0, 1], [2, 3]], StudyInstanceUID="1.2"))

    (openi,), (dicom,) = read_source(s3 / "a"), read_source(s3 / "b")

    assert openi.images[0].path == f"{s3}/a/nested/images/images_normalized/1.dcm.png"
    assert (dicom.study_id, dicom.images[0].path) == ("1.2", f"{s3}/b/patient/image")


@pytest.mark.parametrize(
    ("variables", "bucket", "expected_message"),
    [
        ({"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "wrong"}, None, "Check the keys"),
        ({"AWS_SHARED_CREDENTIALS_FILE": os.devnull}, None, "no keys were found"),
        ({"AWS_DEFAULT_REGION": "us-east-1"}, "missing", "no such bucket"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"}, None, "cannot be reached"),
    ],
)
def test_resolve_path_s3_misconfiguration_raises_without_retry(
    s3, monkeypatch, free_port, variables, bucket, expected_message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(port=free_port()))
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("a misconfiguration must not be retried"))
    with pytest.raises(InputError, match=expected_message):
        resolve_path(f"s3://{bucket or s3.bucket}/run")


def test_check_image_s3_access_denied_raises_storage_error(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError) as raised:
        check_image(f"{s3}/patient-7.png")
    assert "patient-7" not in str(raised.value)


def test_walk_files_symlink_cycle_yields_each_file_once(tmp_path):
    for name in ("images/inner/one.dcm", "elsewhere/two.dcm"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for link, target in {"inner/loop": "images", "more": "elsewhere", "dead": "nowhere"}.items():
        (tmp_path / "images" / link).symlink_to(tmp_path / target)
    assert sorted(path.name for path in walk_files(tmp_path / "images")) == ["one.dcm", "two.dcm"]
