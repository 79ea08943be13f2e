import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lrta import InputError
from lrta.data.sources import read_source
from lrta.data.study import Study, StudyImage

HEADER = "study_id,image,view,findings,impression,tags\n"
ROWS = [
    {"study_id": "007", "image": "x/a.png", "view": "PA", "findings": "Big.", "impression": "Bad.", "tags": ["B", "a"]},
    {"study_id": "007", "image": "x/b.png", "view": "LL", "findings": None, "impression": None, "tags": None},
]
TABLE_CONTENTS = {
    "clean.csv": HEADER + "007,x/a.png,frontal,Big.,Bad.,a;b\n007,x/b.png,lateral,Big.,Bad.,a;b\n",
    "windows.csv": HEADER + "007,C:\\Users\\me\\X\\A.PNG,ap,Big.,Bad.,a|b\r\n007,.\\x\\b.png,Lateral,,,\r\n",
    "typed.csv": HEADER + '007,x/a.png,AP supine,Big.,Bad.,"a, b"\n007,x/b.png,Left lat.,NA,#N/A,\n',
    "pandas.csv": "," + HEADER + "0,007,x/a.png,PA,Big.,Bad.,\"['a', 'b']\"\n1,007,x/b.png,L,nan,nan,[]\n",
    "whole.csv": "Study ID,Image,View,Report,Tags\n"
    '007,x/a.png,PA,"Findings: Big.\nImpression: Bad.",a;b\n007,x/b.png,LL',
    "padded.csv": HEADER + "007\0,x/a.png,\uff30\uff21,Big.\0\0,Bad.,a;b\n007,x/b.png,LL,,,\n",
    "repeated.csv": HEADER + "007,x/a.png,PA,Big.,Bad.,a;b\n007,x/b.png,LL,,,\n007,x/a.png,,,,\n",
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
}


@pytest.mark.parametrize("name", [*TABLE_CONTENTS, "table.parquet"])
def test_read_source_every_table_format_gives_the_same_study(name, write_file):
    images = [StudyImage(str(write_file("x/a.png")), "frontal"), StudyImage(str(write_file("x/b.png")), "lateral")]
    table = write_file(name, TABLE_CONTENTS.get(name, ""))
    if name not in TABLE_CONTENTS:
        pq.write_table(pa.Table.from_pylist(ROWS), table)
    (study,) = read_source(table)
    assert replace(study, source="") == Study("007", "study 007", images, "Big.", "Bad.", tags=["a", "b"])


def test_read_source_empty_tag_column_gives_unknown_tags(write_file):
    assert read_source(write_file("table.csv", HEADER + "1,a.png,,Edema.,,"))[0].tags is None


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("study_id,image,view\n1,a.png,sideways", "line 2: the view is not"),
        ("study_id,image\n,a.png", "line 2: study_id is empty"),
        ("study_id,image,findings\n1,a.png,One.\n1,b.png,Two.", "line 3: findings differs"),
        ("study_id,image,split\n1,a.png,train\n2,b.png,", "1 studies have no split"),
        ("study_id,image,split,patient_id\n1,a.png,train,p\n2,b.png,test,p", "a patient has studies in two splits"),
        ("study_id,image\n1,C:\\one\\a.png\n2,C:\\two\\a.png", "line 3: two Windows paths lead to one file"),
        ("study_id,image,patient_id\n1,a.png,1.23457E+11", "line 2: patient_id is in scientific notation"),
        ("study_id;image\n1,23457E+11;a.png", "line 2: study_id is in scientific notation"),
        ("study_id,image\n", "lists no study"),
    ],
)
def test_read_source_invalid_table_error_names_the_problem(content, expected_message, write_file):
    write_file("a.png")
    with pytest.raises(InputError, match=expected_message):
        read_source(write_file("table.csv", content))


def test_read_source_report_with_addendum_gets_a_note(tmp_path):
    rows = '1,a.png,"FINDINGS: Dark lungs.\nIMPRESSION: Fine.\nADDENDUM: A nodule."\n2,b.png,Dark lungs.\n'
    (tmp_path / "table.csv").write_text(f"study_id,image,report\n{rows}")
    with_addendum, without_addendum = read_source(tmp_path / "table.csv")
    assert (with_addendum.notes, without_addendum.notes) == ({"with an addendum, which is not used"}, set())
