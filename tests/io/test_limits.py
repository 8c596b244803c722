"""Files that would run code, write elsewhere, or take all memory."""

import gzip
import io
import pickle
import sys
import tarfile
import zipfile
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_files import FLAT, NESTED, pandas_hdf, save

from gyrotrack import Clusterer, GyrotrackError, Tagger, Tracker
from gyrotrack.core.settings import PRESETS
from gyrotrack.io.discovery import find_files
from gyrotrack.io.formats import text
from gyrotrack.io.hits import read_hits
from gyrotrack.io.jet_layouts import MOMENTA
from gyrotrack.io.table import limits

HITS = b"x,y,z\n1,2,3\n"


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_no_data_file_or_model_is_unpickled(tmp_path):
    trap, frame = Trap(tmp_path / "sprung"), pd.DataFrame(dict.fromkeys("xyz", (1.0,)))
    objects = np.array([trap], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects, y=[1.0], z=[1.0])
    pandas_hdf(tmp_path / "fixed.h5", frame.assign(x=objects))
    pandas_hdf(tmp_path / "table.h5", frame, format="table")
    with h5py.File(tmp_path / "table.h5", "a") as file:
        file["table/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(trap, 0))
    for file in sorted(tmp_path.iterdir()):
        with pytest.raises(GyrotrackError, match=f"{file.name}: .*(pickled|not plain text)"):
            list(read_hits(file))
    (model := tmp_path / "model").mkdir()
    (model / "model.json").write_bytes((PRESETS / "tracks/fast/model.json").read_bytes())
    (model / "weights.safetensors").write_bytes(pickle.dumps(trap))
    with pytest.raises(GyrotrackError, match=r"weights\.safetensors"):
        Tracker.load(model)
    assert not trap.file.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.file.exists()


def test_paths_in_an_archive_are_only_names(tmp_path, monkeypatch):
    (inner := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(inner)
    (tmp_path / "private.csv").write_bytes(HITS)
    names = ["../up.csv", str(tmp_path / "absolute.csv")]
    with zipfile.ZipFile("in.zip", "w") as archive, tarfile.open("in.tar", "w") as tar:
        for number, name in enumerate(names):
            archive.writestr(name, HITS + b"\n" * number)  # blank lines, so that none is a copy of another
            contents = HITS + b"\n" * (2 + number)
            (entry := tarfile.TarInfo(name)).size = len(contents)
            tar.addfile(entry, io.BytesIO(contents))
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "private.csv")
        tar.addfile(link)
    before = set(tmp_path.rglob("*"))
    assert [next(read_hits(file)).xyz.tolist() for file in find_files([inner], "hits")] == [[[1, 2, 3]]] * 4
    assert set(tmp_path.rglob("*")) == before


def test_hdf5_is_not_followed_to_other_files(tmp_path):
    np.ones(2).tofile(tmp_path / "private")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = file["z"] = np.ones(2)
        file.create_dataset("x", (2,), "f8", external=[(tmp_path / "private", 0, 16)])
    with pytest.raises(GyrotrackError, match="has no column x"):
        next(read_hits(tmp_path / "a.h5"))


def test_zips_within_zips_end_somewhere(tmp_path):
    data, name = HITS, "a.csv"
    for _ in range(7):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(name, data)
        data, name = buffer.getvalue(), "a.zip"
    (tmp_path / name).write_bytes(data)
    with pytest.raises(GyrotrackError, match="more than 4 zips"):
        next(read_hits(*find_files([tmp_path], "hits")))


@pytest.mark.parametrize("name", [*FLAT, *NESTED])
def test_every_format_refuses_an_event_past_the_limit(tmp_path, monkeypatch, name):
    column = np.ones(12) if name in FLAT else ak.unflatten(np.ones(24), 12 * np.ones(2, int))
    file = save(tmp_path, name, dict.fromkeys("xyz", column))
    monkeypatch.setattr(limits, "MAX_POINTS", 11)
    with pytest.raises(GyrotrackError, match="12 or more points in one event, and the limit is 11"):
        list(read_hits(file))


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.parquet", "ttree.root", "rntuple.root", "group.h5", "a.npz"])
def test_every_packed_format_refuses_to_unpack_past_the_limit(tmp_path, monkeypatch, name):
    columns, file = dict.fromkeys("xyz", np.zeros(50_000)), tmp_path / name
    pq.write_table(pa.table(columns), file) if name == "a.parquet" else save(tmp_path, name, columns)
    monkeypatch.setattr(limits, "FREE_BYTES", 0)
    monkeypatch.setattr(limits, "MAX_RATIO", 10)
    with pytest.raises(GyrotrackError, match="unpacks from"):
        list(read_hits(file))


def test_endless_lines_and_comments_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(text, "MAX_SKIPPED", 10)
    for tail, cause in ((b"1" * 5000, "has a line of over"), (b"#\n" * 20, "over 10 comments")):
        (tmp_path / "a.csv").write_bytes(HITS + tail)
        with pytest.raises(GyrotrackError, match=cause):
            list(read_hits(tmp_path / "a.csv"))


def test_a_jet_past_the_limit_is_refused():
    size = limits.MAX_PARTICLES + 1
    lists, rows = (
        dict.fromkeys(MOMENTA, np.ones((1, size))),
        dict.fromkeys((*MOMENTA, "jet_id"), np.ones(size)),
    )
    for jets in (lists, rows):
        with pytest.raises(GyrotrackError, match="100,001 or more particles"):
            Tagger.load("top-kin").predict(jets)


def test_a_million_hits_at_one_point_are_no_track():
    assert (Tracker.load("fast").find(np.tile([32.0, 0, 5], (1_000_000, 1))) == -1).all()


def test_a_million_points_at_one_place_are_one_point_to_the_clusterer():
    labels = Clusterer.load("calorimeter").find(np.tile([0, 0, 10, 0.1], (1_000_000, 1)))
    assert (labels == -1).all()


def _gzip(file, head, line):
    file.write_bytes(gzip.compress(head) + gzip.compress(line * ((1 << 24) // len(line))) * 600)  # 10 GB


def _zip(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a.csv", "w") as member:
        for _ in range(40):
            member.write(b"\n" * (1 << 24))


def _parquet(file, names, size):
    values = pa.ListArray.from_arrays([0, size], np.zeros(size, np.int8))
    pq.write_table(pa.table(dict.fromkeys(names, values)), file)


def _hdf5(file):
    with h5py.File(file, "w") as opened:
        opened.create_dataset("hits", (10**6, 10**6, 3), "f8", chunks=(1, 1000, 3))


def _npy(file):
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": True, "shape": (10**11, 3)}
        )


BOMBS = {
    "rows.csv.gz": lambda file: _gzip(file, b"x,y,z\n", b"1,1,1\n"),
    "event.csv.gz": lambda file: _gzip(file, b"event_id,x,y,z\n", b"1,1,1,1\n"),
    "empty-rows.csv.gz": lambda file: _gzip(file, HITS, b"\n"),
    "line.csv.gz": lambda file: _gzip(file, HITS, b"1"),
    "a.zip": _zip,
    "event.parquet": lambda file: _parquet(file, "xyz", 10_000_000),
    "larger.parquet": lambda file: _parquet(file, "xyz", 50_000_000),
    "a.h5": _hdf5,
    "a.npy": _npy,
    "jet.parquet": lambda file: _parquet(file, MOMENTA, 8_000_000),
}
CAPPED = """
import os, resource
os.environ["OMP_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from gyrotrack.cli.main import main
main()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not hold a process to the cap")
@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused_within_seconds_under_a_cap_of_2_gb(python, tmp_path, name):
    BOMBS[name](tmp_path / name)
    job = (
        ("jets", "tag", "--model", "top-kin")
        if name == "jet.parquet"
        else ("tracks", "find", "--model", "fast")
    )
    done = python(CAPPED, *job, tmp_path / name, "-o", tmp_path / "out.csv")
    assert (done.returncode, name in done.stderr, "limit" in done.stderr) == (1, True, True), done.stderr
    assert [file.name for file in tmp_path.iterdir()] == [name]
