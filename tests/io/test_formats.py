"""Hits and clouds from every container, with a row for each point or for each event."""

import json
import shutil

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from toy_clouds import same_partition
from toy_files import FLAT, NESTED, hdf5, pandas_hdf, save

from gyrotrack import GyrotrackError
from gyrotrack.io import events
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.discovery import find_files
from gyrotrack.io.formats import text
from gyrotrack.io.hits import read_hits, read_labelled, read_particles, read_truth
from gyrotrack.io.names import Names
from gyrotrack.io.table import reading as tables
from gyrotrack.io.table.reading import read_table
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.demo import EVENT

SIZES, NUMBERS = [5, 9, 1, 8], [3, 4, 8, 20]
XYZ = np.random.default_rng(0).integers(1, 99, (sum(SIZES), 3)) / 4
PARTICLE = 2**62 + np.arange(sum(SIZES)) % 3  # a float would merge all three
POINTS = {
    "Evt": np.repeat(NUMBERS, SIZES),
    **dict(zip("uvw", XYZ.T.copy() / 10, strict=True)),
    "owner": PARTICLE,
}
LISTS = {name: ak.unflatten(column, SIZES) for name, column in POINTS.items()} | {"Evt": ak.Array(NUMBERS)}
NAMES = Names.parse(["x=u,y=v,z=W", "event_id=evt,particle_id=owner"], ["cm"])


@pytest.fixture(params=[1000, 3], ids=["at once", "in batches"])
def batches(request, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", request.param)
    monkeypatch.setattr(text, "BLOCK_BYTES", 50 * request.param)


@pytest.mark.parametrize("name", [*FLAT, *NESTED])
def test_every_format_gives_the_same_events_in_our_names_and_units(tmp_path, batches, name):
    file = save(tmp_path, name, POINTS if name in FLAT else LISTS)
    hits, truths = zip(*read_labelled(file, names=NAMES), strict=True)
    assert [(event.event_id, len(event.xyz)) for event in hits] == list(zip(NUMBERS, SIZES, strict=True))
    np.testing.assert_allclose(np.concatenate([event.xyz for event in hits]), XYZ)
    for found in (truths, read_truth(file, NAMES)):
        assert np.concatenate([truth.particle_id for truth in found]).tolist() == PARTICLE.tolist()
    layout = Layout("evt", "owner", names=Names.parse("z=W", "cm"))
    clouds = list(read_clouds([file], ["z", "u"], layout, labelled=True))
    np.testing.assert_allclose(np.concatenate([cloud.values for cloud in clouds]), XYZ[:, [2, 0]] * [1, 0.1])
    assert same_partition(np.concatenate([cloud.label for cloud in clouds]), PARTICLE)


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("name", ["a.tsv.gz", "a.parquet", "ttree.root", "table.h5", "a.npz"])
def test_so_they_do_inside_an_archive(tmp_path, kind, name):
    (folder := tmp_path / "in").mkdir()
    save(folder, name, POINTS)
    shutil.make_archive(tmp_path / "all", kind, folder)
    (file,) = find_files([tmp_path / f"all.{kind}"], "hits")
    np.testing.assert_allclose(np.concatenate([event.xyz for event in read_hits(file, names=NAMES)]), XYZ)


@pytest.mark.parametrize("name", [*FLAT, *NESTED])
def test_a_file_that_is_cut_short_or_scrambled_is_named(tmp_path, name):
    file = save(tmp_path, name, POINTS if name in FLAT else LISTS)
    whole = file.read_bytes()
    for damaged in (b"", whole[: len(whole) // 40], whole[:8] + whole[:7:-1]):
        file.write_bytes(damaged)
        with pytest.raises(GyrotrackError, match=name) as error:
            list(read_labelled(file, names=NAMES))
        assert "\n" not in str(error.value)


def test_events_whose_rows_are_mixed_come_out_whole_until_too_many_wait(tmp_path, batches, monkeypatch):
    order = np.random.default_rng(0).permutation(len(XYZ))
    file = save(tmp_path, "a.csv", {name: column[order] for name, column in POINTS.items()})
    found = {event.event_id: event.xyz for event in read_hits(file, names=NAMES)}
    for number in NUMBERS:
        np.testing.assert_allclose(found[number], XYZ[order][POINTS["Evt"][order] == number])
    monkeypatch.setattr(tables, "BATCH_ROWS", 3)
    monkeypatch.setattr(events, "MAX_HELD_ROWS", 10)
    with pytest.raises(GyrotrackError, match="sort it by event_id"):
        list(read_hits(file, names=NAMES))


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_a_root_file_is_not_read_whole(tmp_path, monkeypatch, kind):
    columns = {axis: ak.unflatten(np.ones(20), 5) for axis in "xyz"}
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, kind)("tree", columns)
        for _ in range(9):
            file["tree"].extend(columns)
    read, to_arrow = [], ak.to_arrow
    monkeypatch.setattr(
        ak, "to_arrow", lambda array, **options: read.append(len(array)) or to_arrow(array, **options)
    )
    monkeypatch.setattr(tables, "BATCH_ROWS", 1)
    coming = read_hits(tmp_path / "a.root")
    assert (next(coming).event_id, read) == (0, [4, 4, 4])
    assert [event.event_id for event in coming] == list(range(1, 40))


def test_rows_without_event_numbers_are_numbered_by_file_and_an_empty_one_shifts_nothing(tmp_path):
    file = save(tmp_path, "lists.parquet", dict.fromkeys("xyz", ak.Array([[1.0], [], None, [2.0, 3.0]])))
    found = [(event.event_id - 2 * 10**9, event.hit_id.tolist()) for event in read_hits(file, position=2)]
    assert found == [(0, [1]), (1, []), (2, []), (3, [1, 2])]


@pytest.mark.parametrize("name", ["lists.parquet", "lists-rntuple.root"])
def test_the_fields_of_records_have_dotted_names(tmp_path, name):
    file = save(tmp_path, name, {"n": ak.Array(SIZES), "hit": ak.zip({k: LISTS[k] for k in "uvw"})})
    found = read_hits(file, names=Names.parse(["x=hit.u,y=hit.v,z=hit.w"], ["cm"]))
    np.testing.assert_allclose(np.concatenate([event.xyz for event in found]), XYZ)


def test_bare_arrays_are_taken_in_order_or_by_number(tmp_path):
    np.save(tmp_path / "rows.npy", XYZ)
    np.save(tmp_path / "columns.npy", np.asfortranarray(XYZ))
    np.save(tmp_path / "padded.npy", np.pad(XYZ, [(0, 4), (0, 0)], constant_values=np.nan)[None])
    hdf5(tmp_path / "lone.h5", {"hits": XYZ})
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(next(read_hits(file)).xyz, XYZ)
    np.savez(tmp_path / "wide.npz", data=np.c_[XYZ[:, 0], XYZ], particle_id=PARTICLE)
    with pytest.raises(GyrotrackError, match=r"has no column x, y, z; found data, data\.0"):
        next(read_hits(tmp_path / "wide.npz"))
    hits = next(read_hits(tmp_path / "wide.npz", names=Names.parse(["x=data.1,y=data.2,z=data.3"])))
    np.testing.assert_array_equal(hits.xyz, XYZ)


def test_pandas_column_names_are_read_as_python_2_pickled_them(tmp_path):
    pandas_hdf(tmp_path / "a.h5", pd.DataFrame(XYZ, columns=list("abc")), format="table")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["table/table"].attrs["values_block_0_kind"] = np.bytes_(
            b"(lp1\nS'x'\np2\naS'y'\np3\naS'z'\np4\na."
        )
    np.testing.assert_array_equal(next(read_hits(tmp_path / "a.h5")).xyz, XYZ)


def test_one_of_several_tables_must_be_chosen(tmp_path):
    columns = dict(zip("xyz", XYZ.T, strict=True))
    hdf5(tmp_path / "a.h5", {"meta_data/n": [1]} | {f"hits/{name}": c for name, c in columns.items()})
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("runs", {"n": np.ones(1)})
        file.mktree("hits", columns)
    for file in tmp_path.iterdir():
        with pytest.raises(GyrotrackError, match=r"--tree.*hits"):
            next(read_hits(file))
        np.testing.assert_array_equal(next(read_hits(file, names=Names(tree="hits"))).xyz, XYZ)


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        ([[1.0], [2.0]], "z and x differ in length in data row 2"),
        ([[1.0], [2.0, None]], "z is empty in data row 2"),
        ([[1.0], [2.0, np.inf]], "z is inf in data row 2"),
        ([["a"], ["b", "c"]], "column z"),
    ],
)
def test_bad_lists_are_refused_with_their_row(tmp_path, z, cause):
    pq.write_table(pa.table({"x": [[1], [2, 3]], "y": [[1], [2, 3]], "z": z}), tmp_path / "a.parquet")
    with pytest.raises(GyrotrackError, match=cause):
        list(read_hits(tmp_path / "a.parquet"))


def test_colliderml_hits_are_picked_from_their_siblings_and_find_their_particles(tmp_path):
    def part(kind, columns):
        (folder := tmp_path / f"ttbar_pu0_{kind}/data/ttbar_pu0_{kind}").mkdir(parents=True)
        table = pa.table({"event_id": pa.array([7, 8], pa.uint32()), **columns})
        pq.write_table(table, folder / "train-00000-of-01000.parquet")

    def lists(values, kind="float32"):
        return pa.array(values, pa.list_(pa.type_for_alias(kind)))

    position = dict.fromkeys(("x", "y", "z", "true_x"), lists([[1, 2], [3]]))
    part("tracker_hits", position | {"particle_id": lists([[5, 2**64 - 1], [6]], "uint64")})
    part("calo_hits", position)
    kinematics = dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz"), lists([[1], [2, 3]]))
    part(
        "particles",
        kinematics | {"particle_id": lists([[5], [9, 6]], "uint64"), "charge": lists([[1], [0, -1]])},
    )
    (file,) = find_files([tmp_path], "hits")
    assert find_files([tmp_path], "truth") == [file]
    assert [(h.event_id, t.particle_id.tolist()) for h, t in read_labelled(file)] == [(7, [5, -1]), (8, [6])]
    assert [(p.event_id, p.columns["q"].tolist()) for p in read_particles(file)] == [(7, [1]), (8, [-1, 0])]


def test_cluster_shapes_and_particles_come_from_trackmls_other_files(tmp_path):
    parts = {
        "hits": "hit_id,x,y,z,time\n9,1,1,1,0.5\n4,2,2,2,0.25\n",
        "cells": "hit_id,ch0,ch1,value\n9,10,7,0.25\n5,1,1,1\n9,12,7,0.5\n",
        "particles": f"particle_id,vx,vy,vz,px,py,pz,q,nhits\n{2**62 + 1},0,0,3,1,0,0,-1,2\n",
    }
    for part, content in parts.items():
        (tmp_path / f"event000000001-{part}.csv").write_text(content)
    (file,) = find_files([tmp_path], "hits")
    (hits,) = read_hits(file, ["cells", "cell_span_u", "cell_span_v", "cell_charge", "time"])
    assert hits.extra.tolist() == [[2, 3, 1, 0.75, 0.5], [0, 0, 0, 0, 0.25]]
    (particles,) = read_particles(file)
    assert (particles.columns["particle_id"].tolist(), particles.columns["vz"].tolist()) == ([2**62 + 1], [3])
    assert not list(read_particles(save(tmp_path, "a.npz", POINTS)))


def test_tracks_go_from_a_users_own_tree_to_a_tree(command, tmp_path):
    ((hits, truth),) = read_labelled(EVENT)
    columns = dict(zip(("hx", "hy", "hz"), hits.xyz.T / 1000, strict=True)) | {"mc": truth.particle_id}
    file = save(
        tmp_path, "lists-ttree.root", {n: ak.unflatten(np.tile(c, 2), len(c)) for n, c in columns.items()}
    )
    own, result = ("--column", "x=hx,y=hy,z=hz", "--column", "particle_id=mc"), tmp_path / "out.root"
    find = ("tracks", "find", file, "-o", result, "--model", "fast", *own)
    assert "--unit m" in command(*find).err
    assert command(*find, "--unit", "m").status == 0
    with uproot.open(result) as opened:
        assert opened["tree"].classname == "TTree"
        assert opened["tree"].keys() == ["event_id", "hit_id", "track_id", "probability"]
    figures = json.loads(command("tracks", "score", file, result, *own, "--json").out)
    assert (figures["events"], figures["score"] > 0.9) == (2, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--column", "x"], "expected OURS=THEIRS"),
        (["--column", "x=east"], "has no column east, which is to be x"),
        (["--column", "evnt_id=x"], "evnt_id, which is not read"),
        (["--unit", "inch"], "expected um, mm"),
        (["--unit", "x=0"], "or a number"),
        (["--workers", "2", "--scheduler", "unused"], "not both"),
    ],
)
def test_bad_names_and_units_are_refused(command, tmp_path, options, cause):
    done = command("tracks", "find", EVENT, "-o", tmp_path / "out.csv", "--model", "fast", *options)
    assert (done.status, cause in done.err, list(tmp_path.iterdir())) == (1, True, [])


def test_a_root_result_keeps_64_bit_ids(tmp_path):
    write_table(tmp_path / "run:1.root", {"hit_id": PARTICLE})
    assert read_table(tmp_path / "run:1.root", {"hit_id": int})["hit_id"].tolist() == PARTICLE.tolist()
