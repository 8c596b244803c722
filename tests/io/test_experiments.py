"""Other projects' files, written as their source code writes them. ACTS's own output is in test_acts.py."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from toy_clouds import same_partition

from gyrotrack import GyrotrackError
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.discovery import find_files
from gyrotrack.io.experiments.cells import CELL_SHAPES
from gyrotrack.io.hits import read_hits, read_labelled_with_particles, read_truth
from gyrotrack.io.jet_labels import classes_present, read_labels
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.names import Names

ID_FIELDS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")


def written(folder, **parts):
    for part, text in parts.items():
        (folder / f"event000000003-{part.replace('_', '-')}.csv").write_text(text)
    return folder


def test_colliderml_hits_have_the_ids_that_its_tracks_list(public_data):
    (file,) = find_files(public_data / "odd/tracker_hits", "hits")
    tracks = pq.read_table(public_data / "odd/ckf_tracks/events.parquet").to_pylist()
    agree = []
    for (_, truth, particles), found in zip(read_labelled_with_particles(file), tracks, strict=True):
        owner = dict(zip(truth.hit_id.tolist(), truth.particle_id.tolist(), strict=True))
        for hits, particle in zip(found["hit_ids"], found["majority_particle_id"], strict=True):
            agree += [owner[hit] == particle for hit in hits]
        assert particles is not None
    assert np.mean(agree) > 0.95


def colliderml(file, x):
    floats = pa.array([x], pa.list_(pa.float32()))
    places = pa.array([[1] * len(x)])
    columns = dict.fromkeys("xyz", floats) | dict.fromkeys(("volume_id", "layer_id", "surface_id"), places)
    ids = pa.array([[0, 0, 2**64 - 1, 1][: len(x)]], pa.list_(pa.uint64()))
    pq.write_table(pa.table(columns | {"event_id": [4], "particle_id": ids, "true_x": places}), file)
    return file


def test_hits_that_were_not_digitised_are_left_out_and_shift_no_id(tmp_path):
    file = colliderml(tmp_path / "a.parquet", [1, np.nan, 3, 4])
    (hits,), (truth,) = read_hits(file), read_truth(file)
    assert (hits.hit_id.tolist(), hits.xyz[:, 0].tolist()) == ([0, 2, 3], [1, 3, 4])
    assert (truth.hit_id.tolist(), (truth.particle_id > 0).tolist()) == ([0, 2, 3], [True, False, True])
    colliderml(file, [np.nan, np.nan])
    with pytest.raises(GyrotrackError, match="none of its hits is digitised"):
        list(read_hits(file))
    assert len(next(read_truth(file, Names.parse("x=true_x"))).hit_id) == 2


OLD_ACTS = {
    "hits": "particle_id,geometry_id,tx,ty,tz\n7,1,1,0,0\n8,1,2,0,0\n9,1,3,0,0\n",
    "measurements": "measurement_id,geometry_id,local_key,local0,local1\n0,1,3,0,0\n1,1,3,0,0\n",
    "measurement_simhit_map": "measurement_id,hit_id\n0,2\n1,0\n",
    "cells": "geometry_id,measurement_id,channel0,channel1,timestamp,value\n1,1,4,9,0,1\n1,1,6,9,0,2\n1,0,1,1,0,5\n",
}


def test_acts_measurements_with_no_global_position_give_way_to_its_hits(tmp_path):
    (file,) = find_files(written(tmp_path, **OLD_ACTS), "hits")
    assert find_files(tmp_path, "truth") == [file]
    assert next(read_hits(file)).xyz[:, 0].tolist() == [1, 2, 3]


def test_acts_cells_reach_each_kind_of_hit(tmp_path):
    measurements = "measurement_id,geometry_id,global_x,global_y,global_z\n0,1,3,0,0\n1,1,1,0,0\n"
    points = "measurement_id_1,measurement_id_2,geometry_id_1,x,y,z\n1,18446744073709551615,1,1,0,0\n"
    written(tmp_path, **OLD_ACTS | {"measurements": measurements, "spacepoint": points})
    wide, single, none = [2, 3, 1, 3], [1, 1, 1, 5], [0, 0, 0, 0]
    for part, expected in (
        ("hits", [wide, none, single]),
        ("measurements", [single, wide]),
        ("spacepoint", [wide]),
    ):
        assert (
            next(read_hits(tmp_path / f"event000000003-{part}.csv", CELL_SHAPES)).extra.tolist() == expected
        )
    written(tmp_path, cells=OLD_ACTS["cells"].splitlines()[0])
    with pytest.raises(GyrotrackError, match="has no cells"):
        next(read_hits(tmp_path / "event000000003-hits.csv", CELL_SHAPES))


@pytest.mark.parametrize("as_one_list", [False, True])
def test_acts_root_hits_get_their_positions_ids_and_particles(tmp_path, as_one_list):
    fields = np.array([[1, 0, 2, 0, 0], [3, 1, 2, 1, 4]], np.uint32)
    hits = {"event_id": np.array([6, 6], np.uint32), "geometry_id": np.ones(2, np.uint64)}
    hits |= {f"t{axis}": np.array([1, 2], np.float32) for axis in "xyz"}
    if as_one_list:
        hits["barcode"] = ak.unflatten(fields.ravel(), [5, 5])
    else:
        hits |= {f"barcode_{name}": column for name, column in zip(ID_FIELDS, fields.T.copy(), strict=True)}
    particles = {
        name: ak.unflatten(column, [2]) for name, column in zip(ID_FIELDS, fields.T.copy(), strict=True)
    }
    particles |= dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz", "q"), ak.Array([[1.0, -1.0]]))
    with uproot.recreate(tmp_path / "hits.root") as root:
        root.mktree("hits", hits)
    with uproot.recreate(tmp_path / "particles_simulation.root") as root:
        root.mktree("particles", particles | {"event_id": np.array([6], np.uint32)})
    (file,) = find_files(tmp_path, "hits")
    ((found, truth, described),) = read_labelled_with_particles(file, names=Names(tree="hits"))
    expected = [2**52 + 2 * 2**24, 3 * 2**52 + 2**40 + 2 * 2**24 + 2**16 + 4]
    assert (found.event_id, found.hit_id.tolist(), found.xyz[:, 2].tolist()) == (6, [0, 1], [1, 2])
    assert truth.particle_id.tolist() == described.columns["particle_id"].tolist() == expected


@pytest.mark.parametrize("px", [0.5, 500], ids=["GeV", "MeV"])
def test_acorns_folders_hold_hits_in_their_truth_files(tmp_path, px):
    truth = "hit_id,particle_id,tx,ty,tz,weight,x,y,z\n0,7,9,9,9,0.5,1,2,3\n"
    particles = f"particle_id,vx,vy,vz,px,py,pz,q,radius,pt\n7,0,0,0,{px},0,0,1,0,{px}\n"
    (file,) = find_files(written(tmp_path, truth=truth, particles=particles), "hits")
    ((hits, truth, particles),) = read_labelled_with_particles(file)
    assert (hits.event_id, hits.hit_id.tolist(), hits.xyz.tolist()) == (3, [0], [[1, 2, 3]])
    assert (truth.particle_id.tolist(), particles.columns["px"].tolist()) == ([7], [0.5])


@pytest.mark.parametrize(
    ("more", "classes"), [({}, ["QCD", "Tbqq"]), ({"part_pid": [[22], [22]]}, ["gluon", "quark"])]
)
def test_particle_transformers_converted_files_have_their_sets_classes(tmp_path, more, classes):
    jets = {name: [[1.0], [2.0]] for name in ("part_px", "part_deta", "part_dphi")} | more
    ak.to_parquet(
        ak.Array(jets | {"label": [1, 0], "jet_nparticles": [1, 1]}), tmp_path / "test_file.parquet"
    )
    (source,) = jet_sources(tmp_path)
    assert (classes_present([source]), read_labels(source, classes).tolist()) == (classes, [1, 0])
    (source,) = jet_sources(jets | {"label": [1, 2], "jet_nparticles": [1, 1]})
    with pytest.raises(GyrotrackError, match=r"label holds 2.*jet_label=label"):
        read_labels(source, classes)


def test_a_calorimeter_cell_belongs_to_the_particle_that_gave_it_most_in_all(tmp_path):
    ids = [[[5, 0, 5], [0], []], [[2**64 - 1, 8], [8, 9]]]
    energies = [[[2, 3, 2], [1], []], [[4, 1], [1, 2]]]
    cells = {name: [[1, 2, 3], [4, 5]] for name in ("x", "y", "z", "detector")}
    cells |= {"event_id": [3, 4], "total_energy": [[7, 1, 0], [5, 3]], "contrib_energies": energies}
    cells["contrib_particle_ids"] = pa.array(ids, pa.list_(pa.list_(pa.uint64())))
    pq.write_table(pa.table(cells), tmp_path / "calo_hits.parquet")
    first, second = read_clouds(find_files(tmp_path, "hits"), ["x", "energy"], Layout(), labelled=True)
    assert (first.event_id, first.point_id.tolist(), first.values.tolist()) == (
        3,
        [0, 1, 2],
        [[1, 7], [2, 1], [3, 0]],
    )
    assert same_partition(np.r_[first.label, second.label], np.array([5, 0, -1, -1, 9]))
