import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from gyrotrack import GyrotrackError, ScoringRules, score_tracks
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.evaluation.histograms import wilson_errors
from gyrotrack.tracking.evaluation.matches import HitParticles, match_tracks

# Particle 1 is found whole, 2 in two pieces, and 3 by a track with a third of wrong hits. 4 is short, and 5 is lost.
PARTICLE = np.repeat([1, 2, 3, 0, 4, 5], [4, 8, 4, 2, 3, 4])
TRACK = np.repeat([1, 2, 3, 4, 5, 0], [4, 5, 3, 6, 3, 4])
IS_LONG = {1: True, 2: True, 3: True, 4: False, 5: False}


@pytest.fixture
def files(tmp_path):
    ids = {"event_id": np.zeros(len(TRACK), int), "hit_id": np.arange(len(TRACK))}
    write_table(tmp_path / "truth.csv", ids | {"particle_id": PARTICLE, "kind": 10 * PARTICLE})
    write_table(tmp_path / "result.csv", ids | {"track_id": TRACK})
    particles = {"event_id": [0] * 5, "particle_id": list(IS_LONG), "is_long": list(IS_LONG.values())}
    hit_ids = [np.flatnonzero(number == PARTICLE).tolist() for number in IS_LONG]
    hit_ids[4] += [0, 1, 2]  # so the first track is particle 5's too
    write_table(tmp_path / "plain.parquet", particles)
    write_table(tmp_path / "sharing.parquet", particles | {"hit_ids": hit_ids})
    return tmp_path / "truth.csv", tmp_path / "result.csv"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, (3 / 4, 0, 1 / 3, (1 + 5 / 8 + 1) / 3)),
        ({"purity": 0.7}, (2 / 4, 1 / 5, 1 / 2, (1 + 5 / 8) / 2)),
        ({"purity": 0.7, "min_hits": 3}, (3 / 5, 1 / 5, 1 / 3, (1 + 5 / 8 + 1) / 3)),
        ({"purity": 0.7, "min_track_hits": 4}, (2 / 4, 1 / 3, 0, (1 + 5 / 8) / 2)),
        ({"select": "kind > 15 and hits < 8"}, (1 / 2, 0, 0, 1)),
    ],
)
def test_figures_counted_by_hand(files, rules, expected):
    figures = score_tracks(*files, rules=ScoringRules(**rules))
    names = ("efficiency", "ghost_rate", "clone_rate", "hit_efficiency")
    assert [figures[name] for name in names] == pytest.approx(expected)
    assert figures["score"] == score_tracks(*files)["score"]


def test_the_command_takes_categories_from_the_particles_and_writes_histograms(command, files, tmp_path):
    options = ("--purity", 0.7, "--category", "long=is_long", "--category", "none=kind < 0", "--json")
    assert "--particles" in command("tracks", "score", *files, *options).err
    options += ("--particles", tmp_path / "plain.parquet", "--histograms", tmp_path / "bins.csv")
    categories = json.loads(command("tracks", "score", *files, *options).out)["categories"]
    low, high = binomtest(2, 3).proportion_ci(0.682689, "wilson")
    assert categories["long"]["efficiency"] == pytest.approx(2 / 3)
    assert categories["long"]["efficiency_error"] == pytest.approx((high - low) / 2, abs=1e-5)
    assert (categories["none"]["particles"], categories["none"]["efficiency"]) == (0, None)
    bins = pd.read_csv(tmp_path / "bins.csv").query(
        "histogram == 'efficiency-hits' and series == 'long' and entries > 0"
    )
    assert bins[["low", "entries", "value"]].to_numpy().tolist() == [[3.5, 2, 0.5], [7.5, 1, 1]]
    assert "already exists" in command("tracks", "score", *files, *options).err
    assert "also an input" in command("tracks", "score", *files, "--histograms", files[1], "--overwrite").err


def test_the_histograms_never_replace_a_file_beside_the_truth(files, tmp_path):
    truth = files[0].rename(tmp_path / "event000000000-truth.csv")
    for part in ("hits", "particles"):
        write_table(other := tmp_path / f"event000000000-{part}.csv", {"particle_id": [1]})
        with pytest.raises(GyrotrackError, match="also an input"):
            score_tracks(truth, files[1], histograms=other, overwrite=True)


def test_a_named_particles_file_outranks_the_momenta_with_the_labels(files, tmp_path):
    origins = dict.fromkeys(("vx", "vy", "vz", "px", "py", "pz", "q"), 1.0)
    pd.read_csv(files[0]).assign(**origins).to_csv(files[0], index=False)
    write_table(tmp_path / "own.csv", {"particle_id": [1, 2, 3, 5], "pz": [1.0, -1.0, -1.0, -1.0]})
    rules = ScoringRules(select="pz > 0")
    assert score_tracks(*files, rules=rules)["particles"] == 4
    assert score_tracks(*files, rules=rules, particles=tmp_path / "own.csv")["particles"] == 1


def test_ids_that_cannot_be_the_hits_own_are_refused():
    with pytest.raises(GyrotrackError, match="2 labels, but 1"):
        match_tracks(np.zeros(2, int), np.ones(1, int))
    with pytest.raises(GyrotrackError, match="read them as integers"):
        match_tracks(np.zeros(1, int), np.array([2.0**60]))


def test_a_shared_hit_counts_for_each_of_its_particles(files, tmp_path):
    figures = score_tracks(*files, rules=ScoringRules(purity=0.7), particles=tmp_path / "sharing.parquet")
    assert figures["efficiency"] == 3 / 4
    assert figures["hit_efficiency"] == pytest.approx((1 + 5 / 8 + 3 / 7) / 3)


@given(
    st.lists(st.tuples(st.integers(-1, 2), st.sets(st.integers(1, 3), max_size=2)), max_size=20),
    st.sampled_from([0.5, 0.7]),
)
def test_the_purity_rule_agrees_with_sets_of_hits(hits, purity):
    labels = np.array([label for label, _ in hits], int)
    pairs = np.array([(row, owner) for row, (_, owners) in enumerate(hits) for owner in owners], int)
    matches = match_tracks(labels, np.zeros_like(labels), purity, HitParticles(*pairs.reshape(-1, 2).T))
    tracks = [set(np.flatnonzero(labels == label)) for label in matches.track_id]
    real = set()
    for place, particle in enumerate(matches.particle_id):
        own = {row for row, (_, owners) in enumerate(hits) if particle in owners}
        pure = {
            i: len(track & own) for i, track in enumerate(tracks) if len(track & own) / len(track) > purity
        }
        real |= pure.keys()
        assert (matches.found[place], matches.tracks[place]) == (bool(pure), len(pure))
        assert matches.hits_found[place] == max(pure.values(), default=0)
    assert set(np.flatnonzero(matches.majority)) == real


def test_a_bad_cut_is_refused_before_any_work():
    with pytest.raises(GyrotrackError, match="cannot read the cut"):
        ScoringRules(categories={"long": "pt >"})


@pytest.mark.parametrize(
    "rules", [{"purity": 70}, {"categories": {"=A1": "pt > 1"}}, {"categories": {"all": "q"}}]
)
def test_other_bad_rules_are_refused(rules):
    with pytest.raises(GyrotrackError, match="must"):
        ScoringRules(**rules)


def test_error_bars_are_wilson_intervals():
    for passed, total in ((0, 7), (3, 10), (40, 40)):
        down, up = wilson_errors(np.array([passed]), np.array([total]))[:, 0]
        interval = binomtest(passed, total).proportion_ci(0.682689, "wilson")
        assert [passed / total - down, passed / total + up] == pytest.approx(interval, abs=1e-5)


def test_the_truth_of_lhcbs_events_loses_only_particles_whose_hits_are_anothers(public_data, tmp_path):
    hits = pd.read_parquet(public_data / "velo/test-hits.parquet").query("event_id < 205")
    hits.to_parquet(tmp_path / "hits.parquet")
    hits[["event_id", "hit_id"]].assign(track_id=hits["particle_id"]).to_parquet(tmp_path / "result.parquet")
    rules = ScoringRules(
        0.7, 3, 3, categories={"long": "is_long and abs(pdg_id) != 11", "e": "abs(pdg_id) == 11"}
    )
    particles = public_data / "velo/test-particles.parquet"
    figures = score_tracks(
        tmp_path / "hits.parquet", tmp_path / "result.parquet", rules=rules, particles=particles
    )
    assert figures["ghost_rate"] == 0
    assert figures["categories"]["e"]["efficiency"] < 0.99 < figures["categories"]["long"]["efficiency"]


def test_the_histograms_never_hide_a_result_that_is_in_shards(files):
    truth, result = files
    result.rename(result.with_name("result.shard-0-of-1.csv"))
    with pytest.raises(GyrotrackError, match="also an input"):
        score_tracks(truth, result, histograms=result)
