import numpy as np
import pytest
from toy_clouds import same_partition
from toy_files import save

from gyrotrack import GyrotrackError
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.table.writers import write_table


def read(file, columns=("x",), **layout):
    return list(read_clouds([file], columns, Layout(**layout), labelled=True))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("labels", "noise"),
    [
        (["a, b", "none", "A", "a, b", "none"], "none"),
        (["\u00e9", "none", "e", "e\u0301", "none"], "none"),
        (np.array([5, 2**64 - 1, 2**63, 5, 2**64 - 1], np.uint64), "-1"),
        ([2**62, 0, 2**62 + 1, 2**62, 0], "0"),
        ([-7.0, -1.0, 0.0, -7.0, -1.0], "-1"),
    ],
)
def test_labels_may_be_any_integers_or_strings(tmp_path, suffix, labels, noise):
    write_table(file := tmp_path / f"cloud{suffix}", {"x": np.arange(5.0), "Owner": labels})
    (cloud,) = read(file, label="owner", noise=noise)
    assert same_partition(cloud.label, np.array([0, -1, 1, 0, -1]))


def test_events_are_split_and_columns_taken_by_name(tmp_path):
    (file := tmp_path / "a.csv").write_text("y;label;Run;x\n1;a;7;2\n;;;\n3;b;5;4\n5;-1.0;7;6\n")
    first, second = read(file, ("x", "y"), event="run")
    assert (first.event_id, first.values.tolist()) == (5, [[4, 3]])
    assert (second.values.tolist(), second.point_id.tolist(), second.label[1]) == (
        [[2, 1], [6, 5]],
        [1, 2],
        -1,
    )


def test_trackml_hits_take_their_truth_from_beside_them(tmp_path):
    (file := tmp_path / "event000000009-hits.csv").write_text("hit_id,x\n4,1\n2,1\n")
    (tmp_path / "event000000009-truth.csv").write_text("hit_id,particle_id,weight\n2,0,0\n4,8,0.5\n")
    (cloud,) = read(file)
    assert (cloud.event_id, cloud.label.tolist(), cloud.weight.tolist()) == (9, [8, -1], [0.5, 0])


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("y,label\n1,2\n", {}, "no column x"),
        ("x\n1\n", {}, "needs one column label"),
        ("x,label\n1,2\n2,\n", {}, "noise needs a label too"),
        ("x,label\ninf,2\n", {}, "x is inf"),
        ("x,label\n1,2\n", {"weight": "energy"}, "no column energy"),
        ("x,label,point_id\n1,2,3\n1,2,3\n", {}, "point_id 3 is used twice"),
    ],
)
def test_bad_tables_are_refused_with_file_and_cause(tmp_path, text, layout, message):
    (file := tmp_path / "a.csv").write_text(text)
    with pytest.raises(GyrotrackError, match=f"a.csv: .*{message}"):
        read(file, **layout)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("column", ["label", "particle_id"])
def test_an_unsigned_minus_one_of_32_bits_is_noise(tmp_path, name, column):
    file = save(tmp_path, name, {"x": np.ones(3), column: np.array([7, -1, -1]).astype(np.uint32)})
    (cloud,) = read_clouds([file], ["x"], Layout(), labelled=True)
    assert (cloud.label < 0).tolist() == [False, True, True]
