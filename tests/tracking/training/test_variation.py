import numpy as np
import pytest
import torch
from toy_detector import RADII_MM, helix_points, toy_event

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import tally
from gyrotrack.kernels.launch import HOST
from gyrotrack.tracking.helix import R
from gyrotrack.tracking.settings import VariationSettings
from gyrotrack.tracking.training.labelled import LabelledHits, sensor_gap_mm
from gyrotrack.tracking.training.layered import layered_detector
from gyrotrack.tracking.training.samples import given_training_events
from gyrotrack.tracking.training.variation import with_beam_and_field, with_cropped, with_more_noise

PRESET = """
[training]
samples = 60000
filters = {steps = 200, batch = 256}
gnn = {steps = 100, batch = 1000}
transformer = {steps = 200, batch = 32}
detector = {steps = 2, batch = 16}
errors = {steps = 2, batch = 16}
[[rounds]]
cells = 80
trials = 1
transformer = {width = 16, hidden = 16, blocks = 1}
"""


def helices(seed, count):
    rng = np.random.default_rng(seed)
    k = rng.choice([-1, 1], (count, 1)) * rng.uniform(2e-4, 4e-3, (count, 1))
    return k, rng.uniform(-np.pi, np.pi, k.shape), rng.normal(0, 5, k.shape), rng.uniform(-1.5, 1.5, k.shape)


def along(arc, k, phi0, z0, slope, beam):
    x = beam[0] + (np.sin(phi0 + k * arc) - np.sin(phi0)) / k
    y = beam[1] - (np.cos(phi0 + k * arc) - np.cos(phi0)) / k
    return np.stack([x, y, z0 + slope * arc], -1)


def on_cylinders(k, phi0, z0, slope, beam):
    """(particles * layers, 3), by bisection."""
    low = np.zeros((len(k), len(RADII_MM)))
    high = low + 200
    for _ in range(50):
        arc = (low + high) / 2
        points = along(arc, k, phi0, z0, slope, beam)
        inside = np.hypot(points[..., 0], points[..., 1]) < RADII_MM
        low, high = np.where(inside, arc, low), np.where(inside, high, arc)
    return points.reshape(-1, 3)


def test_added_noise_lies_on_the_layers_and_belongs_to_no_particle():
    xyz = helix_points(np.array(RADII_MM), *helices(0, 50)).reshape(-1, 3)
    particle = np.repeat(np.arange(1, 51), len(RADII_MM))
    (event,) = given_training_events([xyz], [particle], None, None, [])
    hits, truth, _ = with_more_noise(event, 0.5, np.random.default_rng(0))
    np.testing.assert_array_equal(hits.xyz[:300], event.hits.xyz)
    np.testing.assert_array_equal(truth.particle_id, np.pad(event.truth.particle_id, (0, 150)))
    assert not truth.weight[300:].any() and len(np.unique(hits.xyz, axis=0)) == 450
    assert abs(np.hypot(*hits.xyz[300:, :2].T)[:, None] - RADII_MM).min(1).max() < 1e-3


@pytest.mark.parametrize(("beam", "factor"), [((0, 0), 1), ((1.5, -2), 1), ((0, 0), 1.4), ((-1, 1), 0.6)])
def test_hits_move_to_where_the_other_beam_and_field_would_put_them(beam, factor):
    k, *rest = helices(0, 50)
    particle = np.repeat(np.arange(50), len(RADII_MM))
    barrel = helix_points(np.array(RADII_MM), k, *rest).reshape(-1, 3)
    moved = with_beam_and_field(barrel, particle, particle >= 0, complex(*beam), factor)
    np.testing.assert_allclose(moved, on_cylinders(factor * k, *rest, beam), atol=1e-6)

    arcs = np.array(RADII_MM)  # a plane of constant z is reached after the same arc
    discs = along(arcs, k, *rest, (0, 0)).reshape(-1, 3)
    moved = with_beam_and_field(discs, particle, particle < 0, complex(*beam), factor)
    np.testing.assert_allclose(moved, along(arcs, factor * k, *rest, beam).reshape(-1, 3), atol=1e-6)


def test_noise_and_particles_that_cannot_be_moved_stay_and_no_hit_leaves_its_cylinder():
    xyz, particle = toy_event(0)
    particle[np.flatnonzero(particle == 0)[:3]] = [500, 500, 501]
    moved = with_beam_and_field(
        xyz, particle - 1, particle >= 0, 2j, 8.0
    )  # most no longer reach the last layer
    stays = (moved == xyz).all(1)
    assert stays[(particle == 0) | (particle >= 500)].all() and 0.2 < stays.mean() < 0.8
    np.testing.assert_allclose(np.hypot(*moved.T[:2]), np.hypot(*xyz.T[:2]), atol=2e-3)


@pytest.mark.slow
def test_a_model_of_varied_events_tracks_what_one_of_ideal_events_refuses(tmp_path):
    k, *rest = helices(1, 120)
    xyz = on_cylinders(1.2 * k, *rest, (1.2, 0))
    xyz += np.random.default_rng(0).normal(0, 0.07, xyz.shape)
    particle = np.repeat(np.arange(1, 121), len(RADII_MM))
    (tmp_path / "ideal.toml").write_text(
        PRESET + "[training.variation]\nmisalignment_mm = 0\nbeam_mm = 0\nfield_share = 0"
    )
    (tmp_path / "varied.toml").write_text(
        PRESET + "[training.variation]\nmisalignment_mm = 0.1\nbeam_mm = 2\nfield_share = 0.3"
    )
    events = list(zip(*map(toy_event, range(60)), strict=True))
    ideal, robust = (Tracker.train(*events, preset=tmp_path / f"{name}.toml") for name in ("ideal", "varied"))
    with pytest.raises(GyrotrackError, match="force=True"):
        ideal.find(xyz)
    assert tally(particle, np.ones(len(xyz)), ideal.find(xyz, force=True)).score < 0.92
    assert tally(particle, np.ones(len(xyz)), robust.find(xyz)).score > 0.97


@pytest.mark.slow
def test_prices_are_lowered_for_crowded_events_and_the_model_records_it(tmp_path):
    """Events of 780 hits are four times as crowded as the preset expects, whose prices would cut true tracks."""
    high = "voxel_price = 0.4\ndoublet_price = 2\ngate_price = 4\ntriplet_price = 8\n"
    (tmp_path / "sparse.toml").write_text(PRESET.replace("samples =", "priced_hits = 195\nsamples =") + high)
    events = list(zip(*map(toy_event, range(30)), strict=True))
    tracker = Tracker.train(*events, preset=tmp_path / "sparse.toml")
    (prices,) = tracker.card.settings.rounds
    lowered = prices.voxel_price, prices.doublet_price, prices.gate_price, prices.triplet_price
    assert lowered == pytest.approx((0.1, 0.5, 0.5, 1))
    assert tracker.card.settings.training.priced_hits == 780  # so fine-tuning on such events leaves them
    xyz, particle = toy_event(100)
    assert tally(particle, (particle > 0) * 1.0, tracker.find(xyz)).score > 0.9


def labelled_toys(events):
    made = given_training_events(*zip(*events, strict=True), None, None, ())
    detector = layered_detector(made, HOST)
    return [LabelledHits.of(hits, truth, detector, 0.0) for hits, truth, _ in made], detector.layers


def test_a_share_of_the_events_comes_again_with_the_four_inner_layers_alone():
    events, layers = labelled_toys(map(toy_event, range(8)))
    seen = list(with_cropped(events, layers, VariationSettings(cropped_share=0.25)))
    outermost = [round(float(event.hit_table.hits[R].max())) for event in seen]
    assert outermost == [120] * 4 + [65] + [120] * 4 + [65]
    assert torch.bincount(seen[4].particle + 1)[2:].tolist() == [4] * 120


@pytest.mark.parametrize("overlap_mm", [None, 0.8])
def test_the_sensors_gap_is_half_the_depth_between_overlapping_modules(overlap_mm):
    events = [toy_event(seed) for seed in range(3)]
    if overlap_mm:
        deeper = [xyz * (1 + overlap_mm / np.hypot(*xyz.T[:2])[:, None]) for xyz, _ in events]
        events = [
            (np.r_[xyz, more[:99]], np.r_[ids, ids[:99]])
            for (xyz, ids), more in zip(events, deeper, strict=True)
        ]
    assert sensor_gap_mm(*labelled_toys(events)) == pytest.approx((overlap_mm or 0) / 2, abs=0.002)
