"""A result that lists hits under several tracks goes wherever a plain one does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack import (
    ScoringRules,
    Tracker,
    find_tracks,
    fit_tracks,
    merge_shards,
    report_tracks,
    score_tracks,
)
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE, SharedHits
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.evaluation.matches import HitParticles, match_tracks


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Two files, and a tracker whose first track also has a hit of its second."""
    find_each = Tracker.find_each

    def sharing(*arguments, **options):
        return [
            found._replace(
                shared=SharedHits(np.flatnonzero(found.labels == 1)[:1], np.array([0]), np.float32([0.25]))
            )
            for found in find_each(*arguments, **options)
        ]

    monkeypatch.setattr(Tracker, "find_each", sharing)
    ((hits, truth),) = read_labelled(EVENT)
    table = pd.DataFrame(hits.xyz, columns=list("xyz")).assign(particle_id=truth.particle_id)
    (tmp_path / "events").mkdir()
    for number in range(2):
        table[table.particle_id % 97 % 6 == number].to_parquet(tmp_path / f"events/run-{number}.parquet")
    return tmp_path / "events"


def test_shards_fits_and_scores_take_shared_hits(events, tmp_path):
    plain, shared = tmp_path / "plain.parquet", tmp_path / "shared.parquet"
    find_tracks("fast", events, plain, fit=True)
    for shard in ("0/2", "1/2"):
        find_tracks("fast", events, shared, fit=True, shared_hits=True, shard=shard)
    merge_shards(shared)
    merge_shards(tmp_path / "shared-fits.parquet")
    rows = pd.read_parquet(shared)
    repeats = rows.duplicated(["event_id", "hit_id"])
    assert rows[repeats][["track_id", "probability"]].to_numpy().tolist() == [[1, 0.25]] * 2
    assert rows[~repeats].reset_index(drop=True).equals(pd.read_parquet(plain))

    fit_tracks(events, shared, tmp_path / "again.parquet")
    fits, again, before = (
        pd.read_parquet(tmp_path / f"{n}.parquet") for n in ("shared-fits", "again", "plain-fits")
    )
    assert fits.equals(again)
    assert np.array_equal(fits.hits - before.hits, fits.track_id == 1)

    assert score_tracks(events, shared) == score_tracks(events, plain)
    ghosts = [
        score_tracks(events, r, rules=ScoringRules(purity=0.99))["ghost_rate"] * len(fits)
        for r in (shared, plain)
    ]
    assert 1 <= round(ghosts[0] - ghosts[1]) <= 2


@pytest.mark.slow
def test_the_report_takes_shared_hits(events, tmp_path):
    find_tracks("fast", events, tmp_path / "shared.csv", shared_hits=True)
    report_tracks(events, tmp_path / "shared.csv", tmp_path / "report")
    assert any((tmp_path / "report").glob("*.html"))


def test_shards_with_and_without_shared_hits_do_not_merge(events, tmp_path):
    with pytest.raises(GyrotrackError, match="settings"):
        for shard, shared_hits in (("0/2", True), ("1/2", False)):
            find_tracks("fast", events, tmp_path / "t.csv", shared_hits=shared_hits, shard=shard)
        merge_shards(tmp_path / "t.csv")


@given(st.lists(st.tuples(st.sets(st.integers(0, 2)), st.sets(st.integers(1, 3))), max_size=12))
def test_matches_agree_with_sets_of_hits(hits):
    labels = np.array([min(tracks, default=NOISE) for tracks, _ in hits], int)
    further = np.array([(row, t) for row, (tracks, _) in enumerate(hits) for t in sorted(tracks)[1:]], int)
    owners = np.array([(row, p) for row, (_, particles) in enumerate(hits) for p in particles], int)
    shared = SharedHits(*further.reshape(-1, 2).T, np.ones(len(further)))
    matches = match_tracks(labels, labels * 0, 0.7, HitParticles(*owners.reshape(-1, 2).T), shared)
    for particle, matched_tracks in zip(matches.particle_id, matches.tracks, strict=True):
        shares = [
            np.mean([particle in own for tracks, own in hits if track in tracks])
            for track in matches.track_id
        ]
        assert matched_tracks == np.sum(np.array(shares) > 0.7)
