"""What a container marks as missing is never read as a number, and never shifts what follows it."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gyrotrack import GyrotrackError
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.hits import read_hits, read_particles
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import jet_sources, particles_of
from gyrotrack.io.table.memory import as_array, as_points

MASKED = np.ma.array([1, 7, 3], mask=[False, True, False])
IN_MEMORY = {
    "masked": MASKED,
    "masked rows": [np.ma.array([1]), np.ma.array([7], mask=True)],
    "list": [1, None, 3],
    "awkward": ak.Array([1, None, 3]),
    "arrow": pa.array([1, None, 3]),
    "arrow lists": pa.array([[1], [None]]),
    "pandas integers": pd.Series([1, None, 3], dtype="Int64"),
    "pandas flags": pd.Series([True, None], dtype="boolean"),
    "pandas strings": pd.Series(["a", None], dtype="string"),
    "pandas categories": pd.Series(["a", None], dtype="category"),
}


@pytest.mark.parametrize("data", IN_MEMORY.values(), ids=IN_MEMORY)
def test_an_array_with_a_missing_value_is_refused(data):
    with pytest.raises(GyrotrackError, match="index 1 has no value"):
        as_array(data)


def test_so_are_masked_records_and_nothing_masked_is_no_fault():
    records = np.ma.array([(1.0, 2.0), (3.0, 4.0)], [("x", float), ("y", float)], mask=[(0, 0), (0, 1)])
    with pytest.raises(GyrotrackError, match="index 1 has no value"):
        as_points(records, "xy")
    assert type(points := as_points(records[:1], "yx")) is np.ndarray
    assert points.tolist() == [[2, 1]]


def filled_hdf5(file, columns, fill, how):
    with h5py.File(file, "w") as root:
        if how == "records":
            records = np.rec.fromarrays(list(columns.values()), names=list(columns))
            root.create_dataset("a", data=records, fillvalue=np.array((fill,) * len(columns), records.dtype))
            return file
        for name, values in columns.items():
            dataset = root.create_dataset(name, data=values, fillvalue=fill if how == "fill" else None)
            if how != "fill":
                dataset.attrs[how] = fill
    return file


@pytest.mark.parametrize("how", ["fill", "records", "_FillValue", "missing_value"])
def test_hdf5s_fill_value_is_missing_in_a_hit_and_padding_in_a_list(tmp_path, how):
    file = filled_hdf5(tmp_path / "a.h5", dict.fromkeys("xyz", np.array([1, -999.0, 3])), -999, how)
    with pytest.raises(GyrotrackError, match="x is empty in data row 2"):
        list(read_hits(file))
    filled_hdf5(file, dict.fromkeys("xyz", np.array([[1, -999.0], [2, 3]])), -999, how)
    assert [event.xyz[:, 0].tolist() for event in read_hits(file)] == [[1], [2, 3]]


def test_a_fill_of_zero_is_a_number_but_rows_never_written_are_not(tmp_path):
    file = filled_hdf5(tmp_path / "a.h5", dict.fromkeys("xyz", np.array([0.0, 1])), 0, "fill")
    assert next(read_hits(file)).xyz[:, 0].tolist() == [0, 1]
    with h5py.File(file, "w") as root:
        for axis in "xyz":
            root.create_dataset(axis, (4,), float, chunks=(2,))[:2] = 1
    with pytest.raises(GyrotrackError, match="never written"):
        list(read_hits(file))


def test_a_hit_with_no_position_is_refused_and_not_dropped(tmp_path):
    table = pa.table({axis: [1.0, None, 3.0] for axis in "xyz"} | {"layer": [1, 2, 3]})
    pq.write_table(table, tmp_path / "a.parquet")
    table.to_pandas().to_csv(tmp_path / "a.csv", index=False)
    table.to_pandas().to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    for file in tmp_path.iterdir():
        with pytest.raises(GyrotrackError, match="x is empty in data row 2"):
            list(read_hits(file))


def test_noise_needs_no_momentum_but_a_particle_does(tmp_path):
    rows = "particle_id,vx,vy,vz,px,py,pz,q\n0,,,,,,,\n5,0,0,0,1,2,3,1\n"
    (file := tmp_path / "a.csv").write_text(rows)
    assert next(read_particles(file)).columns["pz"].tolist() == [3]
    file.write_text(rows + "6,0,0,0,,2,3,1\n")
    with pytest.raises(GyrotrackError, match="particle 6 has no finite px"):
        next(read_particles(file))


def test_a_missing_label_is_no_cluster_unless_it_is_said_to_be_noise(tmp_path):
    (file := tmp_path / "a.csv").write_text("x,label\n1,a\n2,NA\n3,Na\n")
    with pytest.raises(GyrotrackError, match=r"missing label \(NA\)"):
        list(read_clouds([file], ["x"], Layout(), True))
    assert next(read_clouds([file], ["x"], Layout(noise="NA"), True)).label.tolist() == [0, -1, 1]


def test_a_category_that_no_point_has_is_no_label(tmp_path):
    pd.DataFrame({"x": [1], "label": pd.Categorical(["a"], ["NA", "a"])}).to_parquet(tmp_path / "a.parquet")
    assert next(read_clouds([tmp_path / "a.parquet"], ["x"], Layout(), True)).label.tolist() == [0]


def text_jets(folder, word):
    (file := folder / "a.csv").write_text(f"jet_id,part_px,part_d0val\n0,1,{word}\n0,2,5\n1,3,6\n")
    return file


PX = [[1.0, 2.0], [3.0]]
PADDED_PX = np.ma.array([[1.0, 2], [3, 7]], mask=[[0, 0], [0, 1]])
PADDED_D0 = np.ma.array([[7.0, 5], [6, 7]], mask=[[1, 0], [0, 1]])
JETS = {
    "masked": lambda folder: {"part_px": PADDED_PX, "part_d0val": PADDED_D0},
    "masked rows": lambda folder: {"part_px": PX, "part_d0val": [PADDED_D0[0], PADDED_D0[1, :1]]},
    "masked rows in pandas": lambda folder: pd.DataFrame(
        {"part_px": PX, "part_d0val": pd.Series([PADDED_D0[0], PADDED_D0[1, :1]], dtype=object)}
    ),
    "awkward": lambda folder: ak.Array({"part_px": PX, "part_d0val": [[None, 5], [6]]}),
    "pandas": lambda folder: pd.DataFrame(
        {"jet_id": [0, 0, 1], "part_px": [1, 2, 3], "part_d0val": pd.array([None, 5, 6], "Float64")}
    ),
    "hdf5": lambda folder: filled_hdf5(
        folder / "a.h5", {"part_px": PADDED_PX.filled(-9), "part_d0val": PADDED_D0.filled(-9)}, -9, "fill"
    ),
    "empty cell": lambda folder: text_jets(folder, ""),
    "spreadsheet": lambda folder: text_jets(folder, "#N/A"),
}


@pytest.mark.parametrize("make", JETS.values(), ids=JETS)
def test_a_particle_keeps_its_place_with_nan_for_what_it_lacks(tmp_path, make):
    (source,) = jet_sources(make(tmp_path))
    branches = ["part_px", "part_d0val"]
    (jets,) = source.batches(branches, lambda batch: particles_of(batch, branches))
    np.testing.assert_array_equal(jets.values, [[1, 2, 3], [np.nan, 5, 6]])
    assert jets.offsets.tolist() == [0, 2, 3]


def test_a_jet_with_no_label_is_unlabelled_and_one_with_two_is_refused():
    (source,) = jet_sources({"label_QCD": MASKED, "label_H4q": np.array([0, 0, 1])})
    assert read_labels(source, ["QCD"]).tolist() == [0, -1, 0]
    with pytest.raises(GyrotrackError, match="both QCD and H4q"):
        read_labels(source, ["QCD", "H4q"])
    (source,) = jet_sources({"jet_id": [0, 0], "part_px": [1, 2], "label_QCD": [1, 0]})
    with pytest.raises(GyrotrackError, match="label_QCD differs between the rows of one jet"):
        read_labels(source, ["QCD"])
