import subprocess

import psutil

from lrta.data.csv_io import write_table
from lrta.evaluation.predictions import read_predictions


def test_predict_onto_user_file_exits_2_and_keeps_it(lrta, version_1, phantom_table, tmp_path):
    for name in ("reports.csv", "other.skipped.csv"):
        (tmp_path / name).write_text("study_id,findings\n1,Mine.\n")
    for name in ("reports.csv", "other.csv"):
        result = lrta("predict", version_1 / "lrta-model", phantom_table, "--out", tmp_path / name, status=2)
        assert "add --replace" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["study_id,findings\n1,Mine.\n"] * 2


def test_predict_when_killed_leaves_only_private_files_and_resumes(lrta, version_1, phantoms, wait_until, tmp_path):
    # The indication makes every chunk differ.
    rows = [[f"{copy}-{study.study_id}", study.images[0].path, copy] for copy in range(12) for study in phantoms]
    write_table(tmp_path / "studies.csv", ["study_id", "image", "indication"], rows)
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    arguments = ["predict", version_1 / "lrta-model", tmp_path / "studies.csv", "--out", output_directory / "p.csv"]

    with subprocess.Popen(["lrta", *arguments], stdout=subprocess.DEVNULL) as command:
        wait_until(lambda: list(output_directory.glob(".*/*.json")))
        children = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    psutil.wait_procs(children, timeout=10)
    assert [path.stat().st_mode & 0o077 for path in output_directory.iterdir()] == [0]
    # A marker in a finished chunk shows that the second command does not generate it again.
    chunk_path = next(output_directory.glob(".*/*.json"))
    chunk_path.write_text(chunk_path.read_text().replace("The heart", "Marked heart", 1))

    lrta(*arguments)

    predictions = read_predictions(output_directory / "p.csv")
    assert list(predictions) == [study_id for study_id, _, _ in rows]
    assert sum("Marked" in report.text for report in predictions.values()) == 1
    assert not [path for path in output_directory.iterdir() if path.is_dir()]
