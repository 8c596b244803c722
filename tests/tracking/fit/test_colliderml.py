"""ColliderML's table of tracks holds what our own two tables do, under that data set's conventions."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from gyrotrack import GyrotrackError, find_tracks, fit_tracks, merge_shards
from gyrotrack.io.hits import read_labelled
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.demo import EVENT


def test_the_table_lists_each_tracks_hits_and_perigee(tmp_path):
    ((hits, truth),) = read_labelled(EVENT)
    xyz = hits.xyz[(truth.particle_id % 97 % 6 == 0) & (truth.particle_id > 0)]
    for name, points in (("a", xyz), ("b", xyz[:2])):
        write_table(tmp_path / f"in/{name}.parquet", dict(zip("xyz", points.T, strict=True)))
    result, table = tmp_path / "t.parquet", tmp_path / "lists.parquet"
    for shard in ("0/2", "1/2"):
        find_tracks("fast", tmp_path / "in", result, colliderml=table, shard=shard)
    merge_shards(result)
    merge_shards(table)
    fit_tracks(tmp_path / "in", result, tmp_path / "fits.parquet", colliderml=tmp_path / "again.parquet")
    assert pq.read_table(tmp_path / "again.parquet").equals(pq.read_table(table))

    full, empty = pq.read_table(table).to_pylist()
    assert (full["event_id"], empty["event_id"], empty["hit_ids"]) == (0, 1, [])
    track_of_hit = pq.read_table(result)["track_id"].to_numpy()[: len(xyz)]
    assert full["track_id"] == sorted(set(track_of_hit) - {0})
    for track, ids in zip(full["track_id"], full["hit_ids"], strict=True):
        assert sorted(ids) == (np.flatnonzero(track_of_hit == track) + 1).tolist()
    fits = pq.read_table(tmp_path / "fits.parquet")
    assert_allclose(np.sin(full["theta"]) / full["qop"], fits["pt"].to_numpy() * fits["charge"], rtol=1e-4)
    assert_allclose(1 / np.tan(full["theta"]), np.sinh(fits["eta"]), atol=1e-9)
    with pytest.raises(GyrotrackError, match=r"end the name with \.parquet"):
        find_tracks("fast", tmp_path / "in", tmp_path / "u.csv", colliderml=tmp_path / "lists.csv")


def test_the_conventions_are_those_of_colliderml_s_own_tracks(public_data, tmp_path):
    """Its hard central tracks are fitted again, by a model of another detector, which is near enough for signs."""
    hits = public_data / "odd/tracker_hits/events.parquet"
    theirs = pq.read_table(public_data / "odd/ckf_tracks/events.parquet")
    parts = []
    for event, sizes in zip(theirs.to_pylist(), pq.read_table(hits)["x"].to_pylist(), strict=True):
        track_id = np.zeros(len(sizes), int)
        for track, ids in enumerate(event["hit_ids"], 1):
            track_id[ids] = track
        ids = {"event_id": np.full(len(sizes), event["event_id"]), "hit_id": np.arange(len(sizes))}
        parts.append(pa.table(ids | {"track_id": track_id}))
    pq.write_table(pa.concat_tables(parts), result := tmp_path / "ckf.parquet")
    table = tmp_path / "ours.parquet"
    fit_tracks(hits, result, tmp_path / "fits.csv", "fast", colliderml=table, field_tesla=3, force=True)

    ours = pq.read_table(table)
    assert set(ours.column_names) == set(theirs.column_names) - {"majority_particle_id"}
    for name in ("d0", "z0", "phi", "theta", "qop"):
        pairs = [
            (value, reference[name][track - 1])
            for event, reference in zip(ours.to_pylist(), theirs.to_pylist(), strict=True)
            for track, value in zip(event["track_id"], event[name], strict=True)
        ]
        found, expected = np.transpose(pairs)
        assert np.nanmedian(found / expected) == pytest.approx(1, abs=0.25), name
