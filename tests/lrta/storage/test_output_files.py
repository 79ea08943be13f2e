import errno
import shutil

import pytest

from lrta import InputError
from lrta.storage.output_files import OutputFiles

NAMES = ["a.csv", "b.csv"]


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return request.getfixturevalue("s3") / "out" if request.param == "s3" else tmp_path / "out"


def write_outputs(output, **contents):
    with output.write() as staging_directory:
        for stem, content in contents.items():
            (staging_directory / f"{stem}.csv").write_text(content)


def test_write_previous_output_is_replaced_and_stale_files_are_removed(directory):
    output = OutputFiles("predict", directory, NAMES)
    write_outputs(output, a="1", b="1")
    (directory / "notes.txt").write_bytes(b"mine")
    write_outputs(output, a="2")
    assert [(directory / name).read_bytes() for name in ("a.csv", "notes.txt")] == [b"2", b"mine"]
    assert not (directory / "b.csv").exists()


@pytest.mark.parametrize("origin", ["the user", "an edit", "another command"])
def test_write_foreign_file_is_replaced_only_with_replace_flag(directory, origin):
    directory.mkdir()
    if origin != "the user":
        write_outputs(OutputFiles("score" if origin == "another command" else "predict", directory, NAMES), a="theirs")
    if origin != "another command":
        (directory / "a.csv").write_bytes(b"edited")
    original_content = (directory / "a.csv").read_bytes()
    output = OutputFiles("predict", directory, NAMES)

    with pytest.raises(InputError, match="add --replace"):
        write_outputs(output, a="new")
    write_outputs(output, b="new")
    output.remove()
    assert (directory / "a.csv").read_bytes() == original_content

    write_outputs(OutputFiles("predict", directory, NAMES, replace=True), a="new")
    assert (directory / "a.csv").read_bytes() == b"new"


def test_write_sets_private_mode_and_keeps_previous_output_on_full_disk(tmp_path, monkeypatch):
    output = OutputFiles("score", tmp_path, NAMES)
    original_copy = shutil.copy
    write_outputs(output, a="1", b="1")
    assert (tmp_path / "a.csv").stat().st_mode & 0o077 == 0

    def fail_on_second_file(source, target):
        if source.name == "b.csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        original_copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copy", fail_on_second_file)
        write_outputs(output, a="2", b="2")
    assert [(tmp_path / name).read_text() for name in NAMES] == ["1", "1"]
    write_outputs(output, a="3")
