import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import table_writer, write_table

TYPES = {"hit_id": int, "x": float, "y": float}
BIG = 2**62 + 1
CLEAN = f"hit_id,x,y\n1,1.5,-2\n{BIG},3e2,4.25\n"
ORDINARY = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper().replace("_", " "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Hits in x and y, run 7\n# units: mm\n\n" + CLEAN,
    "numpy": "# " + CLEAN.replace(",", " "),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "commented rows": CLEAN.replace("\n1,", "\n#7,8,9\n# id, in mm, in mm\n1,"),
    "commented row with an index": f"n,hit_id,x,y\n0,1,1.5,-2\n#1,7,8,9\n2,{BIG},3e2,4.25\n",
    "comment as wide as a row": CLEAN.replace(",", " ") + "# run 7\n",
    "points elsewhere": f"file;hit_id;x;y\na.dat;1;1,5;-2\na.dat;{BIG};3e2;4,25\n",
    "typeset": CLEAN.replace("-", "−").replace("4.25", "+4.25"),
    "note of two lines": f'hit_id,x,y,note\n1,1.5,-2,"a,\nb"\n{BIG},3e2,4.25,#c\n',
    "reordered": f',y,note,x,hit_id\n0,-2,"a, b",1.5,1\n1,4.25,,3e2,{BIG}\n',
}


def lists(columns):
    return {name: column.tolist() for name, column in columns.items()}


@pytest.mark.parametrize("text", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert lists(read_table(tmp_path / "a.csv", TYPES)) == {
        "hit_id": [1, BIG],
        "x": [1.5, 300],
        "y": [-2, 4.25],
    }


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"hit_id,x\n1,2\n", "has no column y; found hit_id, x"),
        ("a.csv", b"hit_id,x,y,X\n1,2,3,4\n", "more than one column named x"),
        ("a.csv", b"hit_id,x,y\n1,2,3\n2,,3\n", "x is empty in data row 2"),
        ("a.csv", b"hit_id,x,y\n1,2,3\n2,3", "Expected 3 columns"),
        ("a.csv", b"hit_id,x,y\n1,2,three\n", "column y.*three"),
        ("a.csv", b"hit_id,x,y\n4.5036E+15,2,3\n", "4.5036E"),
        ("a.csv", b"hit_id;x;y\n1;1.234,5;3\n", "1.234,5"),
        ("a.csv", 2 * CLEAN.encode(), "repeats its header in data row 3"),
        ("a.csv", b"hit_id,x,y\n1,2,3\nhit_id,x,y,z\n1,2,3,4\n", "Expected 3 columns"),
        ("a.csv", b"hit_id,x,y\n1,2,3\ny,x,hit_id\n1,2,3\n", "data row 2 holds y"),
        ("a.csv", 2 * b"# hit_id x y\n1 2 3\n", "repeats its header in a comment"),
        ("a.csv", b"hit_id,x,y\nnan,nan,nan\ny,x,hit_id\n1,2,3\n", "data row 2 holds y"),
        ("a.csv", b"7,8,9\n" + CLEAN.encode(), "a row of data above its header: 7,8,9"),
        ("a.csv", b"colour,hit_id,x,y\n#ff0000,1,2,3\n", "may be a comment or data: #ff0000"),
        ("a.csv", b"hit_id,x,y\n1,2,3\n#N/A,2,3\n", "may be a comment or data: #N/A"),
        ("a.csv", b'hit_id,x,y,note\n1,2,3,"a\n2,2,3,b\n3,2,3,c"\n', "row 1 opens a quote"),
        ("a.csv", b'hit_id,x,y,note\n1,2,3,"a\n2,2,3,b\n', "row 1 opens a quote"),
        ("a.csv", b"hit_id;x;y\n1;1,234;2.5\n", "2.5, where a decimal comma"),
        ("a.csv", b"hit_id,x,y\n9223372036854775808,2,3\n", "9223372036854775808, where an id below"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "ended before"),
        ("a.parquet", b"PAR1 and no more", "Parquet"),
    ],
)
def test_bad_input_names_the_file_and_the_cause_in_one_line(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(GyrotrackError, match=f"{name}: .*{cause}") as error:
        read_table(tmp_path / name, TYPES)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("style", ["%.1f", "%.18e"])
def test_ids_written_as_floats_are_read_while_they_are_exact(tmp_path, style):
    np.savetxt(tmp_path / "a.csv", [[7, 1, 2], [2**52 + 1, 3, 4]], style, header="hit_id x y")
    assert read_table(tmp_path / "a.csv", TYPES)["hit_id"].tolist() == [7, 2**52 + 1]
    np.savetxt(tmp_path / "a.csv", [[7, 1, 2], [BIG, 3, 4]], style, header="hit_id x y")
    with pytest.raises(GyrotrackError, match="too large to be exact"):
        read_table(tmp_path / "a.csv", TYPES)


def test_an_unsigned_minus_one_is_read_alike_from_text_and_parquet(tmp_path):
    for name in ("a.csv", "a.parquet"):
        write_table(tmp_path / name, {"id": np.array([2**63 - 1, 2**64 - 1], np.uint64)})
        assert read_table(tmp_path / name, {"id": int})["id"].tolist() == [2**63 - 1, -1]
        write_table(tmp_path / name, {"id": np.array([2**63], np.uint64)})
        with pytest.raises(GyrotrackError, match="below 2⁶³"):
            read_table(tmp_path / name, {"id": int})


CLUTTER = ["", "  ", ",,", "# a note", "# x, y, and more", "#1,2,3", '"","",""']


@given(
    st.lists(
        st.tuples(st.integers(0, 2**63 - 1), st.floats(-1e9, 1e9), st.sampled_from(CLUTTER)), min_size=1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_every_row_of_data_is_read_whatever_lies_between(tmp_path_factory, rows, separator, line_end):
    lines = ["hit_id,x,y", *(line for hit, x, clutter in rows for line in (f"{hit},{x!r},0", clutter))]
    file = tmp_path_factory.getbasetemp() / "cluttered.csv"
    file.write_bytes(line_end.join(lines).replace(",", separator).encode())
    found = read_table(file, TYPES)
    assert list(zip(found["hit_id"].tolist(), found["x"].tolist(), strict=True)) == [row[:2] for row in rows]


def test_ids_that_have_been_through_a_float_are_refused(tmp_path):
    pyarrow.parquet.write_table(
        pa.table({"HIT_ID": [float(BIG)], "x": [0], "y": [0]}), tmp_path / "a.parquet"
    )
    with pytest.raises(GyrotrackError, match="too large to be exact"):
        read_table(tmp_path / "a.parquet", TYPES)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, name):
    columns = {"hit_id": np.array([1, BIG]), "x": np.array([0.1, 1 / 3]), "y": np.array([-1e-30, 1e30])}
    write_table(tmp_path / name, columns)
    assert lists(read_table(tmp_path / name, TYPES)) == lists(columns)


def test_a_table_that_fails_midway_leaves_no_file(tmp_path):
    with pytest.raises(KeyError), table_writer(tmp_path / "a.csv", pa.schema([("x", pa.int64())])) as append:
        append({"x": [1]})
        append({})
    assert not any(tmp_path.iterdir())
