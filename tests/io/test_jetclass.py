import shutil

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
from toy_jets import demo_jets, written

from gyrotrack import GyrotrackError
from gyrotrack.io import jets as jetclass
from gyrotrack.io.jet_labels import classes_present, read_labels
from gyrotrack.io.jets import jet_sources, particles_of

BRANCHES = ["part_px", "part_isPhoton"]


def read(data):
    batches = [
        jets for s in jet_sources(data) for jets in s.batches(BRANCHES, lambda b: particles_of(b, BRANCHES))
    ]
    return (
        np.hstack([jets.values for jets in batches]),
        np.concatenate([np.diff(jets.offsets) for jets in batches]),
        batches,
    )


def write_root(file, kind):
    columns = {name: demo_jets()[name] for name in [*BRANCHES, "label_QCD"]}
    with uproot.recreate(file) as root:
        getattr(root, kind)("tree", columns)
    return file


def archived(folder, kind):
    (folder / "inner").mkdir()
    written(demo_jets()[100:], folder / "inner" / "b.parquet")
    written(demo_jets()[:100], folder / "inner" / "a.parquet")
    (folder / "inner" / "._a.parquet").write_text("left by a file manager")
    return shutil.make_archive(folder / "jets", kind, folder / "inner") if kind else folder


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: demo_jets(),
        lambda folder: pq.read_table(written(demo_jets(), folder / "jets.parquet")),
        lambda folder: written(demo_jets(), folder / "jets.parquet"),
        lambda folder: write_root(folder / "run:1.root", "mktree"),
        lambda folder: write_root(folder / "jets.root", "mkrntuple"),
        lambda folder: shutil.make_archive(
            folder / "a", "tar", folder, write_root(folder / "j.root", "mktree").name
        ),
        lambda folder: archived(folder, None),
        lambda folder: archived(folder, "zip"),
        lambda folder: archived(folder, "tar"),
    ],
    ids=["awkward", "arrow", "parquet", "ttree", "rntuple", "root in tar", "folder", "zip", "tar"],
)
def test_every_container_gives_the_same_particles_in_small_batches(make, tmp_path, monkeypatch):
    monkeypatch.setattr(jetclass, "BATCH_JETS", 64)
    values, sizes, batches = read(make(tmp_path))
    np.testing.assert_array_equal(values, [ak.flatten(demo_jets()[name]) for name in BRANCHES])
    np.testing.assert_array_equal(sizes, ak.num(demo_jets().part_px))
    assert max(map(len, batches)) == 64


def test_missing_values_become_nan_and_shift_nothing():
    jets = ak.Array(
        {"part_px": [[1.0, 2], [3], None, [4, None]], "part_isPhoton": [None, [True], None, [False, True]]}
    )
    values, sizes, _ = read(jets)
    np.testing.assert_array_equal(values, [[1, 2, 3, 4, np.nan], [np.nan, np.nan, 1, 0, 1]])
    assert sizes.tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize(
    ("photons", "message"),
    [([[1], [1]], "part_isPhoton has 1 values in a jet of 2"), ([1, 0], "a list of numbers")],
)
def test_a_branch_of_the_wrong_shape_is_named(photons, message, tmp_path):
    file = written(ak.Array({"part_px": [[1.0, 2], [3]], "part_isPhoton": photons}), tmp_path / "odd.parquet")
    with pytest.raises(GyrotrackError, match=f"odd.parquet: .*{message}"):
        read(file)


@pytest.mark.parametrize("name", ["jets.parquet", "jets.root", "jets.zip", "jets.tar", "jets.txt"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_an_empty_or_truncated_file_is_named(name, share, tmp_path):
    whole = (
        write_root(tmp_path / "whole.root", "mktree")
        if name == "jets.root"
        else written(demo_jets(), tmp_path / "w")
    )
    (tmp_path / name).write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
    with pytest.raises(GyrotrackError, match=name):
        read(tmp_path / name)


def test_flags_and_numbers_both_name_classes():
    (flagged,) = jet_sources(
        ak.Array({"label_QCD": [1, 0, 0], "label_H4q": [0, 0, 1], "label_Tbl": [0, 0, 0]})
    )
    (numbered,) = jet_sources(ak.Array({"jet_label": [0, 14, 15, 160, 161, 187]}))
    assert read_labels(flagged, ["H4q", "QCD"]).tolist() == [1, -1, 0]
    assert classes_present([flagged]) == ["QCD", "H4q"]
    assert read_labels(numbered, ["QCD", "Res2P", "Res34P"]).tolist() == [1, 1, 2, 2, 0, 0]
    assert read_labels(numbered, ["QCD", "14"]).tolist() == [-1, 1, -1, -1, 0, 0]


def test_jetclass_ii_reads_alike_from_its_root_and_parquet_files(public_data):
    files = [public_data / "jets" / f"JetClassII_example.{suffix}" for suffix in ("root", "parquet")]
    np.testing.assert_array_equal(*(read(file)[0] for file in files))
    assert classes_present(jet_sources(files)) == ["QCD", "Res2P", "Res34P"]
