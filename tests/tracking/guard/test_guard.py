from functools import cache

import numpy as np
import pandas as pd
import pytest

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.tracking.adaptation.self_training import with_cuts
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.guard.rules import refusal
from gyrotrack.tracking.guard.sums import EventSums
from gyrotrack.tracking.simulation.samples import Conditions, simulate_event

((HITS, TRUTH),) = read_labelled(EVENT)
XYZ = HITS.xyz
RADIUS = np.hypot(XYZ[:, 0], XYZ[:, 1])
EVERY = np.arange(len(XYZ))
MODELS = ["fast", "accurate", "thorough"]


@cache
def shipped(model="fast"):
    return Tracker.load(model, "cpu")


def smeared(sigma_mm):
    return XYZ + np.random.default_rng(0).normal(0, sigma_mm, XYZ.shape)


def kept(share):
    return EVERY[np.random.default_rng(0).random(len(XYZ)) < share]


def score(xyz, rows=EVERY, model="fast", **options):
    labels = shipped(model).find(xyz[rows], **options)
    return tally(TRUTH.particle_id[rows], TRUTH.weight[rows], labels).score


@pytest.mark.parametrize(
    ("xyz", "rows", "cause"),
    [
        (smeared(0.2), EVERY, "misaligned"),
        (XYZ + np.array([0, 9, 0]), EVERY, r"beam that is about \(-?0\.\d, [6-9]\.\d\) mm"),
        (XYZ * [1.12, 1.12, 1], EVERY, "from the model's layers"),
        (XYZ + np.array([0, 0, 80]), EVERY, "from the detector's centre"),
        (XYZ, kept(0.7), "have no hit on"),
        (XYZ / 10, EVERY, "seem to be in cm"),
        (XYZ / 1000, kept(0.5), "seem to be in m;"),
        (XYZ * 1000, EVERY, "seem to be in um"),
        (XYZ[:, [2, 0, 1]], EVERY, "run along x"),
        (XYZ[:, [0, 2, 1]], EVERY, "run along y"),
        (np.c_[RADIUS, np.arctan2(XYZ[:, 1], XYZ[:, 0]), XYZ[:, 2]], EVERY, "r, φ and z"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_event_that_would_lose_a_tenth_is_refused_with_its_cause(xyz, rows, cause):
    assert score(xyz, rows, force=True) < 0.9 * score(XYZ)
    with pytest.raises(GyrotrackError, match=f"{cause}.*force=True"):
        score(xyz, rows)


@pytest.mark.parametrize("model", MODELS)
def test_each_shipped_model_answers_what_it_suits_and_refuses_what_it_does_not(model):
    assert score(smeared(0.01) + np.array([0.3, 0, 3]), model=model) > 0.95
    with pytest.raises(GyrotrackError, match="misaligned"):
        score(smeared(0.2), model=model)


@pytest.mark.parametrize("model", ["fast", "accurate"])
def test_modules_that_are_off_by_50_um_are_answered_and_cost_little(model):
    assert score(smeared(0.05), model=model) > score(XYZ, model=model) - 0.015


@pytest.mark.parametrize(
    "is_kept",
    [
        RADIUS < 200,
        RADIUS > 200,
        np.abs(XYZ[:, 2]) < 500,
        XYZ[:, 1] > 2 * np.abs(XYZ[:, 0]),
        TRUTH.particle_id > 0,
    ],
    ids=["pixels", "strips", "centre", "wedge", "no noise"],
)
def test_a_part_of_an_event_is_answered(is_kept):
    assert score(XYZ, EVERY[is_kept]) == score(XYZ, EVERY[is_kept], force=True) > 0.8


def test_the_fits_cut_on_fakes_spares_the_pixels_alone_and_not_the_whole_event():
    uncut = with_cuts(shipped("accurate"), fitted_real=0.0)
    events = [XYZ, XYZ[RADIUS < 200]]
    strict = with_cuts(uncut, fitted_real=0.99).find_many(events, force=True)
    whole, pixels = uncut.find_many(events)
    assert strict[0].max() < whole.max()
    np.testing.assert_array_equal(strict[1], pixels)


def test_no_event_is_refused_for_being_small():
    rng = np.random.default_rng(0)
    particles = np.setdiff1d(TRUTH.particle_id, 0)
    tracks = 0
    for count in [1, 2, 4, 8, 16, 32] * 10:
        xyz = XYZ[np.isin(TRUTH.particle_id, rng.choice(particles, count))]
        tracks += len(shipped().fit(xyz, shipped().find(xyz))["pt"])
    assert tracks > 400


def cosmic_rays(count):
    """Straight lines from above that pass 15 to 25 cm from the beam, where they cross the barrel's strips."""
    rng = np.random.default_rng(count)
    layers = shipped().detector.layers
    radii = layers.place[(layers.barrel != 0) & (layers.place > 250)].numpy()
    d0, z0, tilt, slope = rng.uniform([150, -200, -0.3, -0.3], [250, 200, 0.3, 0.3], (count, 4)).T[:, :, None]
    along = np.sqrt(radii**2 - d0**2)
    along = np.concatenate([along, -along], 1)
    transverse = (d0 + 1j * along) * np.exp(1j * tilt)
    return np.stack([transverse.real, transverse.imag, z0 + slope * along], 2).reshape(-1, 3)


@pytest.mark.parametrize("count", [1, 10])
def test_cosmic_rays_are_found_or_refused_unless_they_are_a_small_part_of_the_event(count):
    xyz = cosmic_rays(count)
    assert np.mean(shipped("thorough").find(xyz) >= 0) > 0.8
    for model in ("fast", "accurate"):
        with pytest.raises(GyrotrackError, match=r"cosmic rays.*thorough"):
            shipped(model).find(xyz)
        assert shipped(model).find(np.r_[XYZ, xyz]).max() > 100


@pytest.mark.parametrize("number", [59, 23, 83])
def test_a_collision_far_along_the_beam_is_refused_only_if_it_loses_much(number):
    """The first round leaves most of its tracks to the later ones, which reach further in a slower model."""
    pytest.importorskip("acts")
    event = simulate_event(Conditions(pileup=0, seed=9006, beam_length_mm=200), number)
    assert abs(np.median(event["particles"]["vz"])) > 150
    xyz = np.stack([event["hits"][axis] for axis in "xyz"], 1)
    for model in MODELS:
        labels = shipped(model).find(xyz, force=True)
        forced = tally(event["truth"]["particle_id"], event["truth"]["weight"], labels).score
        if forced > 0.94:
            assert np.array_equal(shipped(model).find(xyz), labels)
        elif forced < 0.87:
            with pytest.raises(GyrotrackError, match="along the beam"):
                shipped(model).find(xyz)


def sums_like(usual, hits, **changes):
    """The sums of a large event whose figures are the reference's, but for `changes`."""
    figure = {name: getattr(usual, name) for name in usual.__struct_fields__} | changes
    on_tracks = hits * figure["on_tracks"]
    tracks = on_tracks / figure["track_length"]
    return EventSums(
        hits=hits,
        off_layers=0,
        on_tracks=on_tracks,
        probability=on_tracks * figure["probability"],
        left_above=(hits - on_tracks) / 2,
        tracks=tracks,
        members=on_tracks,
        predicted=on_tracks,
        pull_u=on_tracks * figure["pull_u"],
        pull_v=on_tracks * figure["pull_v"],
        inner_crossings=on_tracks,
        holes=on_tracks * figure["holes"],
        log_curvature=tracks * np.log(figure["curvature_per_mm"]),
        beam_x=0,
        beam_y=0,
        inverse_radius=tracks / figure["first_radius_mm"],
        from_beam=on_tracks * figure["from_beam"],
        along_beam=on_tracks * figure["from_beam"] * figure["along_beam_mm"],
    )


@pytest.mark.parametrize(
    ("hits", "changes", "cause"),
    [
        (440_000, {"probability": 0.948}, None),  # these are `fast`'s figures at pile-up 800,
        (14_000, {"pull_u": 0.55, "pull_v": 0.6, "curvature_per_mm": 1.3e-3}, None),  # in 3 T,
        (13_000, {"pull_u": 0.36, "pull_v": 0.39, "curvature_per_mm": 2e-3}, "much stronger"),  # in 6 T,
        (15_000, {"pull_u": 2, "pull_v": 1.7, "curvature_per_mm": 1.3e-4, "on_tracks": 0.71}, "much weaker"),
        (900_000, {"probability": 0.9}, "at this pile-up"),
        (20_000, {"probability": 0.7}, "one event's hits"),
    ],
)
def test_fields_and_pile_up_are_refused_only_beyond_reach(hits, changes, cause):
    usual = shipped().card.reference
    said = refusal(sums_like(usual, hits, **changes), usual)
    assert said is None if cause is None else cause in said


def test_the_fit_refuses_other_units_misalignment_and_another_events_tracks():
    labels = shipped().find(XYZ)
    for xyz, cause in [(XYZ / 10, "in cm"), (smeared(0.1), "χ² / ndf"), (np.roll(XYZ, 1000, 0), "belong")]:
        with pytest.raises(GyrotrackError, match=cause):
            shipped().fit(xyz, labels)
        assert len(shipped().fit(xyz, labels, force=True)["pt"]) == labels.max() + 1


def test_a_reference_is_stored_and_says_what_is_usual(tmp_path):
    blurred = smeared(0.08)
    expected = shipped().find(blurred, force=True)
    shipped().with_reference([blurred]).save(tmp_path / "told")
    shipped().without_reference().save(tmp_path / "none")
    for name in ("told", "none"):
        np.testing.assert_array_equal(Tracker.load(tmp_path / name, "cpu").find(blurred), expected)
    with pytest.raises(GyrotrackError, match="finds no track"):
        shipped().with_reference([XYZ[:2]])


def test_the_sums_of_a_batch_are_those_of_its_events():
    halves = [XYZ[XYZ[:, 2] > 0], XYZ[:0], XYZ[XYZ[:, 2] < 0]]
    together = [found.sums for found in shipped().search_each(halves, force=True)]
    alone = [shipped().search_each([half], force=True)[0].sums for half in halves]
    np.testing.assert_allclose(together, alone, rtol=1e-3, atol=1e-2)
    assert [sums.hits for sums in together] == [len(half) for half in halves]
    assert min(together[0].tracks, together[2].tracks) > 100


@pytest.mark.parametrize("file", ["velo/test-hits.parquet", "mpd-tpc/test-hits.parquet", "odd/tracker_hits"])
def test_other_experiments_events_are_refused(public_data, file):
    path = public_data / file
    for hits, _ in zip(
        read_hits(path if path.is_file() else path / "events.parquet"), range(5), strict=False
    ):
        with pytest.raises(GyrotrackError, match="force=True"):
            shipped().find(hits.xyz)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_no_public_trackml_event_is_refused(public_data, model):
    files = sorted((public_data / "trackml").glob("*/event*-hits.csv.gz"))
    assert files
    for file in files:
        hits = pd.read_csv(file)
        for part in (hits, hits[hits["volume_id"] < 10]):
            assert len(shipped(model).fit(part, shipped(model).find(part))["pt"]) > 100
