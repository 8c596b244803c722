"""ColliderML's two collections as one cloud. Particle 0 is a particle, and 2⁶⁴ − 1 is none."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from toy_clouds import same_partition

from gyrotrack import GyrotrackError, find_clusters
from gyrotrack.clustering.jobs import score_clusters
from gyrotrack.io.clouds import Layout, read_clouds
from gyrotrack.io.discovery import find_files
from gyrotrack.io.names import Names

BOTH = "tracker_hits,calo_hits"
NONE = 2**64 - 1
NAN = np.nan


@pytest.fixture
def folder(tmp_path):
    """The second hit was not digitised, and the cells' events come in another order."""
    hits = {axis: [[1, NAN, 3, 4], [5]] for axis in "xyz"} | {"event_id": [3, 4]}
    hits |= {name: [[7, 7, 8, 8], [9]] for name in ("volume_id", "layer_id", "surface_id")}
    hits["particle_id"] = pa.array([[0, 0, 5, NONE], [5]], pa.list_(pa.uint64()))
    cells = {name: [[], [10.0, 20, 30]] for name in ("x", "y", "z", "detector", "total_energy")}
    cells |= {"event_id": [4, 3], "contrib_energies": [[], [[2, 3], [1], [1]]]}
    cells["contrib_particle_ids"] = pa.array([[], [[0, 5], [0], [6]]], pa.list_(pa.list_(pa.uint64())))
    for name, table in (("ttbar_pu0_tracker_hits", hits), ("ttbar_pu0_calo_hits", cells)):
        (tmp_path / "data" / name).mkdir(parents=True)
        pq.write_table(pa.table(table), tmp_path / "data" / name / "train-0.parquet")
    return tmp_path / "data"


def read(folder, columns, optional=(), renamed=()):
    layout = Layout(names=Names.parse(renamed, tree=BOTH), optional=optional)
    return list(read_clouds(find_files(folder, "hits"), columns, layout, labelled=True))


def test_hits_and_cells_share_their_particles_and_keep_their_own_columns(folder):
    first, second = read(folder, ["x", "e", "layer_id"], ["e", "layer_id"], "e=total_energy")
    assert (first.event_id, first.point_id.tolist()) == (3, [0, 2, 3, 10**9, 10**9 + 1, 10**9 + 2])
    expected = [[1, NAN, 7], [3, NAN, 8], [4, NAN, 8], [10, 10, NAN], [20, 20, NAN], [30, 30, NAN]]
    assert_array_equal(first.values, expected)
    assert same_partition(first.label, np.array([0, 5, -1, 5, 0, 6]))
    assert_array_equal(second.values, [[5, NAN, 9]])


def test_a_result_on_both_is_scored_against_both(folder, tmp_path):
    names = Names.parse(tree=BOTH)
    totals = find_clusters("tracks", folder, tmp_path / "found.csv", names=names, force=True, workers=1)
    assert (totals["events"], totals["points"]) == (2, 7)
    assert score_clusters(folder, tmp_path / "found.csv", Layout(names=names))["true_clusters"] == 4


def test_what_cannot_be_joined_is_refused(folder):
    with pytest.raises(GyrotrackError, match="only its cells have energy; such a column"):
        read(folder, ["x", "energy"])
    with pytest.raises(GyrotrackError, match=r"has no column time; with its cells it has .*total_energy"):
        read(folder, ["x", "time"], ["time"])
    with pytest.raises(GyrotrackError, match="neither it nor its cells have w, which is to be weight"):
        read(folder, ["x"], renamed="weight=w")
    cells = folder / "ttbar_pu0_calo_hits" / "train-0.parquet"
    pq.write_table(pq.read_table(cells)[:1], cells)
    with pytest.raises(GyrotrackError, match="event 3: is not among the events of"):
        read(folder, ["x"])
    cells.unlink()
    with pytest.raises(GyrotrackError, match="where calo_hits stands for tracker_hits"):
        read(folder, ["x"])
