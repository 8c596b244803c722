import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import read_table, table_writer, write_table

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
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "ended before"),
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
