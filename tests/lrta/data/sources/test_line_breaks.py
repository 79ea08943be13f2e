import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lrta.data.sources import read_source


def write_source(source_format, text, write_file):
    if source_format == "table":
        return write_file("table.csv", f'study_id,image,findings,impression\n1,a.png,"{text}","{text}"')
    if source_format == "chexpert":
        row = f'train/patient1/study1/a.jpg,"{text}","{text}",train'
        return write_file("df_chexpert_plus_1.csv", f"path_to_image,section_findings,section_impression,split\n{row}")
    if source_format == "r2gen":
        entry = {"id": "1", "report": text, "image_path": ["a.png"]}
        return write_file("annotation.json", json.dumps({"train": [entry], "val": [], "test": []}))
    if source_format == "kaggle":
        write_file("indiana_projections.csv", "uid,filename")
        return write_file("indiana_reports.csv", f'uid,findings,impression\n1,"{text}","{text}"')
    if source_format == "official":
        sections = "".join(f'<AbstractText Label="{name}">{text}</AbstractText>' for name in ("FINDINGS", "IMPRESSION"))
        return write_file("ecgen-radiology/1.xml", f"<eCitation>{sections}</eCitation>").parents[1]
    shard = write_file("train-00000-of-00001.parquet")
    row = {"findings": text, "impression": text, "images": [{"bytes": b"image", "path": "a.png"}]}
    pq.write_table(pa.Table.from_pylist([row]), shard)
    return shard.parent


@pytest.mark.parametrize("source_format", ["table", "chexpert", "r2gen", "kaggle", "official", "rrg24"])
def test_read_source_one_statement_per_line_gives_separate_sentences(source_format, write_file):
    (study,) = read_source(write_source(source_format, "No pneumothorax\nSmall right effusion", write_file))
    expected = "No pneumothorax. Small right effusion."
    assert (study.findings, study.impression) == (expected, "" if source_format == "r2gen" else expected)


@pytest.mark.parametrize("source_format", ["kaggle", "official"])
def test_read_source_one_line_openi_text_is_unchanged(source_format, write_file):
    (study,) = read_source(write_source(source_format, "Clear.  No effusion", write_file))
    assert (study.findings, study.impression) == ("Clear.  No effusion",) * 2
