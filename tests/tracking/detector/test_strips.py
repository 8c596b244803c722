import numpy as np
import pytest
import torch

from gyrotrack.core.events import Hits, Truth
from gyrotrack.tracking.detector.hit_table import POINT
from gyrotrack.tracking.detector.points import BatchPoints
from gyrotrack.tracking.fit.sliding import slid_along_strips
from gyrotrack.tracking.training.layered import layered_detector
from gyrotrack.tracking.training.samples import TrainingEvent
from gyrotrack.tracking.weights import _detector as stored_detector
from gyrotrack.tracking.weights import to_tensors

STAVES = 24
STRIP_MM = 80.0


def event(particles, seed):
    """Three cylinders of pixels, and then flat modules of strips: tilted ones on a barrel, or parallel on a disc."""
    rng = np.random.default_rng(seed)
    phi, slope = rng.uniform(-np.pi, np.pi, particles), rng.uniform(-0.4, 0.4, particles)
    forward = np.arange(particles) % 2 == 1
    slope[forward] = rng.choice([-1, 1], forward.sum()) * rng.uniform(1.6, 2.4, forward.sum())
    k = rng.choice([-1, 1], particles) * rng.uniform(2e-4, 1e-3, particles)

    def at(s):
        xy = np.exp(1j * phi) * np.expm1(1j * k * s) / (1j * k)
        return np.stack([xy.real, xy.imag, slope * s], 1)

    pixels = [at(2 / k * np.arcsin(k * r / 2)) for r in (40, 120, 250)]
    s = np.where(forward, 1000 / abs(slope), 700.0)
    stave = np.round((phi + k * s / 2) * STAVES / (2 * np.pi)) * 2 * np.pi / STAVES
    outwards = np.stack([np.cos(stave), np.sin(stave), 0 * stave], 1)
    for _ in range(8):
        s += np.where(forward, 0, 700 - (at(s) * outwards).sum(1))
    true = at(s)
    main = np.where(forward[:, None], outwards, [0, 0, 1])
    along = main + np.where(forward, 0, 0.04)[:, None] * np.cross([0, 0, 1], outwards)
    middle = np.round((true * main).sum(1) / STRIP_MM) * STRIP_MM
    v = ((true - np.where(forward[:, None], 0, 700 * outwards) - middle[:, None] * main) * along).sum(1)
    xyz = np.concatenate([*pixels, true - v[:, None] * along / (along**2).sum(1, keepdims=True)])
    ids = np.arange(len(xyz))
    truth = Truth("toy", 0, ids, 1 + ids % particles, np.ones(len(ids)), xyz=np.concatenate([*pixels, true]))
    return TrainingEvent(Hits("toy", 0, ids, xyz), truth, {})


@pytest.fixture(scope="module")
def detector():
    return layered_detector([event(80_000, 0)], torch.device("cpu"))


def test_rows_of_strips_make_whole_layers_and_only_they_have_strips(detector):
    layers = detector.layers
    has_strips = detector.strips.reach_rad > 0
    assert set(layers.place[~has_strips].round().tolist()) == {40, 120, 250}
    assert sorted(layers.place[has_strips].tolist()) == pytest.approx([-1000, 703, 1000], abs=2)


def test_a_hit_slides_to_its_true_crossing_also_in_a_stored_detector(detector):
    stored = stored_detector(to_tensors(detector, [], None), 0, 1, torch.device("cpu"))
    hits, truth, _ = event(500, 1)
    table, _ = stored.place(BatchPoints.of([hits.xyz], stored.device))
    rows = table.tags[POINT].numpy()
    track = torch.from_numpy(truth.particle_id[rows] - 1).int()
    track[rows % 500 == 0] = -1
    slid = slid_along_strips(table, track, 500, stored).hits[:3].T.numpy()
    before, after = (np.linalg.norm(xyz - truth.xyz[rows], axis=1) for xyz in (hits.xyz[rows], slid))
    assert np.median(before[rows >= 1500]) > 15 and np.quantile(after[rows >= 1500], 0.95) < 0.5
    is_fixed = (rows < 1500) | (rows % 500 == 0)
    assert np.array_equal(slid[is_fixed], table.hits[:3].T.numpy()[is_fixed])


def test_precise_sensors_have_no_strips():
    hits, truth, _ = event(2000, 2)
    precise = TrainingEvent(Hits("toy", 0, hits.hit_id, truth.xyz), truth, {})
    assert layered_detector([precise], torch.device("cpu")).strips is None
