import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta import InputError
from lrta.data.csv_io import read_table, write_table

EXPECTED_ROWS = [{"study_id": "007", "findings": "Clear, both sides; fine."}]


def read_rows(path):
    return [row for _, row in read_table(path, ["study_id"])]


@pytest.mark.parametrize(
    "content",
    [
        'study_id,findings\n007,"Clear, both sides; fine."\n',
        '\ufeffStudy ID;FINDINGS\r\n007;"Clear, both sides; fine."\r\n;\r\n',
        "study_id\tfindings\n\n007\tClear, both sides; fine.",
        'My studies,\n\n study_id , findings\n007, "Clear, both sides; fine."\n',
    ],
)
def test_read_table_common_dialects_give_the_same_rows(content, tmp_path):
    (tmp_path / "table.csv").write_bytes(content.encode())
    assert read_rows(tmp_path / "table.csv") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"study_id,findings\n1,Clear, both sides\n", "line 2: more cells than the header"),
        (b'study_id,findings\n1,"Clear\n2,Fine\n', "quotation marks"),
        (b"study_id,findings,Findings\n", "two columns are named findings"),
        (b"name,text\n", "no header row"),
        ("study_id\n1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_table_malformed_table_raises_input_error(content, expected_message, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_rows(tmp_path / "table.csv")


@given(st.lists(st.text("ab'\"=+-@,;\n é").map(str.strip), max_size=5))
def test_write_table_arbitrary_text_round_trips(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(path, ["study_id", "findings"], [[str(index), text] for index, text in enumerate(texts)])
    assert [row["findings"] for row in read_rows(path)] == texts


def test_write_table_formula_cell_is_escaped(tmp_path):
    write_table(tmp_path / "table.csv", ["study_id"], [["=1+1"]])
    assert (tmp_path / "table.csv").read_text().splitlines()[1] == "'=1+1"
