"""Exact helices on TrackML's barrel radii, cut into modules that are each shifted and turned."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from toy_detector import helix_points

from gyrotrack import GyrotrackError, Tracker, adapt_tracker
from gyrotrack.core.events import Hits
from gyrotrack.core.progress import SILENT
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.adaptation import module_alignment
from gyrotrack.tracking.adaptation.alignment import BEAM_MM
from gyrotrack.tracking.adaptation.module_boxes import NamedModules
from gyrotrack.tracking.adaptation.residuals import LinearTracks, TracksOfOneLength
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.detector.hit_table import LAYER_BIN
from gyrotrack.tracking.training.context import StageContext

RADII_MM = np.array([32.0, 72, 116, 172, 260, 360, 500, 660])
STAVES = 12
PARTICLES = 500
SIGMA_MM = 0.25
SHIFTS_MM = np.random.default_rng(0).normal(0, SIGMA_MM, (len(RADII_MM), STAVES, 3))
TURNS_RAD = np.random.default_rng(1).normal(0, 0.2, (len(RADII_MM), STAVES, 1)) / RADII_MM[:, None, None] / 2


def event(seed):
    """The true and the reported positions, each hit's ids and particle, and each particle's curvature."""
    rng = np.random.default_rng(seed)
    k = rng.choice([-1, 1], (PARTICLES, 1)) * rng.uniform(3e-5, 3e-4, (PARTICLES, 1))
    start = rng.uniform(-np.pi, np.pi, k.shape), rng.normal(0, 40, k.shape), rng.uniform(-1, 1, k.shape)
    true = helix_points(RADII_MM, k, *start).reshape(-1, 3)
    layer = np.tile(np.arange(len(RADII_MM)), PARTICLES)
    stave = (np.arctan2(true[:, 1], true[:, 0]) * STAVES // (2 * np.pi)).astype(int) % STAVES
    angle = (stave + 0.5) * 2 * np.pi / STAVES
    normal = np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)
    reported = true + SHIFTS_MM[layer, stave] + np.cross(TURNS_RAD[layer, stave] * normal, true)
    ids = {"layer": layer, "stave": 2**60 + stave}  # which a float could not tell apart
    return true, reported, ids, np.repeat(np.arange(1, PARTICLES + 1), len(RADII_MM)), k[:, 0]


def named(tracker, events, columns=("layer", "stave")):
    ids = {name: np.concatenate([each[2][name] for each in events]) for name in columns}
    return NamedModules.of(np.concatenate([each[1] for each in events]), ids, tracker.detector.layers)


@pytest.fixture(scope="module")
def fast():
    return Tracker.load("fast", "cpu", threads=1)


@pytest.fixture(scope="module")
def aligned(fast):
    events = [event(seed) for seed in range(6)]
    hits = [Hits("toy", 0, np.arange(len(each[1])), each[1]) for each in events]
    context = StageContext("test", (), fast.card.settings.training, 0, None, SILENT)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(module_alignment, "HITS_PER_MODULE", (80, 80, 400))
        return module_alignment.with_modules_aligned(fast, named(fast, events).modules, hits, context)


def test_the_linear_chi2_is_the_kalman_filters_and_the_beams(fast):
    (hits,) = read_hits(EVENT)
    _, hit_table, ordered = fast.ordered_hits(hits.xyz, fast.find(hits.xyz))
    with torch.no_grad():
        filtered = fast.fitter.filter(hit_table, ordered)
        # The filter's material acts at the seed's momentum, so that must be the fitted one.
        well_seeded = (filtered.features[:, 0] - filtered.features[:, 1]).abs() < 0.02
        tracks = ((ordered.sizes == 12) & well_seeded & (filtered.chi2 < 30)).nonzero()[:, 0]
        rows = ordered.rows[ordered.starts[tracks, None] + torch.arange(12)]
        surfaces = fast.fitter.surfaces().double()[hit_table.tags[LAYER_BIN, rows]]
        same = TracksOfOneLength(hit_table.hits[:3].T[rows].double(), surfaces, filtered.parameters[tracks])
        linear = LinearTracks.of(same, fast.fitter.curvature_at_1_gev())
    chi2 = torch.einsum("ta,tab,tb->t", linear.residuals, linear.weights(0)[0], linear.residuals)
    of_beam = filtered.parameters[:, 0] ** 2 / (filtered.covariance[:, 0, 0] + BEAM_MM**2)
    assert len(tracks) > 20 and (chi2 / (filtered.chi2 + of_beam)[tracks] - 1).abs().median() < 0.03


def test_aligned_modules_give_the_tracks_and_their_momenta_back(fast, aligned):
    true, reported, _, particle, _ = event(100)
    ideal, before, after = (
        tally(particle, np.ones(len(xyz)), tracker.find(xyz, force=True)).score
        for tracker, xyz in ((fast, true), (fast, reported), (aligned, reported))
    )
    assert before < ideal - 0.1 and after > ideal - 0.02
    ideal, before, after = (
        tracker.fit(xyz, particle, force=True)
        for tracker, xyz in ((fast, true), (fast, reported), (aligned, reported))
    )
    assert np.median(after["chi2"]) < 2 < 20 < np.median(before["chi2"])
    for name in ("d0", "qop"):
        assert np.median(abs(after[name] - ideal[name])) < 0.4 * np.median(abs(before[name] - ideal[name]))


def test_no_layer_is_turned_or_moved_along_z_further_than_its_modules_were(aligned):
    """Those are weak modes: tracks fit as well with them."""
    centre, shift = aligned.detector.modules.centre.numpy(), aligned.detector.modules.shift.numpy()
    around = np.cross(centre, shift)[:, 2] / np.hypot(*centre.T[:2])
    for moves in (around, shift[:, 2]):
        assert abs(moves.reshape(len(RADII_MM), STAVES).mean(1)).max() < 3 * SIGMA_MM / np.sqrt(STAVES)


def test_an_aligned_model_is_stored_whole_and_damaged_modules_are_refused(aligned, tmp_path):
    _, reported, _, particle, _ = event(100)
    aligned.save(tmp_path / "model")
    loaded = Tracker.load(tmp_path / "model", "cpu")
    np.testing.assert_equal(loaded.fit(reported, particle), aligned.fit(reported, particle))
    tensors = load_file(file := tmp_path / "model/weights.safetensors")
    save_file(tensors | {"modules.listed": tensors["modules.listed"] + 1}, file)
    with pytest.raises(GyrotrackError, match="damaged"):
        Tracker.load(tmp_path / "model")


def test_ids_that_recur_on_other_layers_are_refused(fast):
    with pytest.raises(GyrotrackError, match="name all the columns"):
        named(fast, [event(0)], ["stave"])


def test_too_few_hits_on_each_module_are_refused(fast):
    true, reported, ids, *_ = event(0)
    with pytest.raises(GyrotrackError, match="needs more events"):
        named(fast, [(true, reported[:200], {name: column[:200] for name, column in ids.items()})])


def written(folder, events):
    for seed in range(events):
        _, reported, ids, *_ = event(seed)
        write_table(folder / f"event{seed}.csv", dict(zip("xyz", reported.T, strict=True)) | ids)
    return folder


def test_a_missing_column_and_a_table_in_the_way_are_refused(tmp_path):
    events = written(tmp_path / "events", 2)
    with pytest.raises(GyrotrackError, match=r"event\d.csv.*module_id"):
        adapt_tracker(events, tmp_path / "new", "fast", modules="layer,module_id")
    (tmp_path / "new-modules.csv").write_text("mine")
    with pytest.raises(GyrotrackError, match="already exists"):
        adapt_tracker(events, tmp_path / "new", "fast", modules="layer,stave")


@pytest.mark.slow
def test_the_command_writes_a_model_and_the_constants(tmp_path, command):
    options = ("--model", "fast", "--modules", "layer,stave", "--no-train", "--threads", 1)
    done = command("tracks", "adapt", written(tmp_path / "events", 8), "-o", tmp_path / "new", *options)
    assert done.status == 0, done.err
    table = pd.read_csv(tmp_path / "new-modules.csv")
    true = SHIFTS_MM[table["layer"], table["stave"] - 2**60]
    assert len(table) == SHIFTS_MM[..., 0].size
    assert np.median(abs(table[["shift_x", "shift_y", "shift_z"]] - true)) < 0.5 * np.median(abs(true))
    assert Tracker.load(tmp_path / "new").find(event(100)[1]).max() > 0.97 * PARTICLES
