"""Training and finding in detectors that have no layers, through the calls that users make."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

import gyrotrack
from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import summarise, tally
from gyrotrack.tracking.following.follower import Follower
from gyrotrack.tracking.following.forwarding.forwarder import Forwarder
from gyrotrack.tracking.following.settings import DetectorSettings
from gyrotrack.tracking.toys.events import toy_events
from gyrotrack.tracking.training.following.events import survey_events
from gyrotrack.tracking.training.samples import given_training_events

BRIEF = """
[general]
filters = { steps = 150, batch = 512 }
gnn = { steps = 120, batch = 512 }
scorers = { steps = 200, batch = 256 }
"""
SEARCHES = {Forwarder: "forwarding.enough = 0", Follower: "forwarding.tried = false"}
one_search_unless_slow = pytest.mark.parametrize(
    "search", [pytest.param(Forwarder, marks=pytest.mark.slow), Follower], indirect=True
)


def toy(name, events, seed=0):
    table = toy_events(name, events, seed)
    xyz = np.c_[table["x"], table["y"], table["z"]]
    rows = [table["event_id"] == event for event in range(events)]
    return [xyz[own] for own in rows], [table["particle_id"][own] for own in rows]


def score(tracker, events, ids):
    found = tracker.find_many(events)
    return summarise([tally(own, (own > 0) * 1.0, labels) for own, labels in zip(ids, found, strict=True)])[
        "score"
    ]


def surveyed(events, ids, **given):
    return survey_events(
        given_training_events(events, ids, None, None, ()), DetectorSettings(**given), ()
    ).found


@pytest.fixture(scope="module", params=SEARCHES)
def search(request):
    return request.param


@pytest.fixture(scope="module")
def preset(tmp_path_factory, search):
    file = tmp_path_factory.mktemp("general") / "brief.toml"
    file.write_text(BRIEF + SEARCHES[search])
    return file


@pytest.fixture(scope="module")
def dipole(preset):
    return Tracker.train(*toy("dipole", 60), preset=preset)


@pytest.mark.parametrize(
    ("name", "field_axis", "has_beam", "is_round"),
    [
        ("telescope", None, False, False),
        ("dipole", (0, 1, 0), True, False),
        ("tpc", (0, 0, 1), True, True),
        ("five-layers", (0, 0, 1), True, True),
    ],
)
def test_the_survey_finds_each_toys_field_beam_and_symmetry(name, field_axis, has_beam, is_round):
    found = surveyed(*toy(name, 12 if name == "tpc" else 60))
    assert (found.field_axis, found.has_beam, found.axis) == (field_axis, has_beam, (0, 0, 1))
    assert found.rotation_symmetry == found.mirror_symmetry == is_round


def test_the_survey_moves_with_the_detector_and_settings_overrule_it():
    events, ids = toy("five-layers", 60)
    turn = Rotation.from_rotvec([0.3, 0.5, 0.2]).as_matrix()
    offset = np.array([40.0, -300.0, 10.0])
    moved = [20 * xyz @ turn.T + offset for xyz in events]
    found = surveyed(moved, ids)
    assert abs(turn[:, 2] @ found.field_axis) > 0.9999
    assert np.linalg.norm(np.cross(found.origin_mm - offset, turn[:, 2])) < 3
    assert found.step_mm == pytest.approx(20 * surveyed(events, ids).step_mm, rel=1e-4)
    told = surveyed(
        events, ids, has_field=False, mirror_symmetry=False, step_mm=7.0, origin_mm=(1.0, 2.0, 3.0)
    )
    assert (told.has_field, told.mirror_symmetry, told.step_mm, told.origin_mm) == (
        False,
        False,
        7,
        (1, 2, 3),
    )


def test_a_dipole_is_tracked_from_its_hits_alone(dipole, search):
    assert type(dipole.follower) is search
    assert not dipole.rounds
    assert "a field along y" in dipole.card.training["detector"][0]
    assert score(dipole, *toy("dipole", 20, seed=1)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("name", "events"), [("telescope", 100), ("tpc", 20), ("five-layers", 200)])
def test_every_toy_is_tracked_on_any_axis_and_at_any_size(tmp_path, name, events):
    preset = tmp_path / "both.toml"
    preset.write_text(BRIEF)

    def moved(events, ids):
        return [0.1 * xyz[:, [2, 0, 1]] + [5, 0, -30] for xyz in events], ids

    tracker = Tracker.train(*moved(*toy(name, events)), preset=preset)
    assert score(tracker, *moved(*toy(name, 10, seed=1))) > 0.9


def test_tracks_depend_on_neither_the_rows_order_nor_the_batch_nor_saving(dipole, tmp_path):
    events, _ = toy("dipole", 12, seed=2)
    dipole.save(tmp_path / "model")
    together = Tracker.load(tmp_path / "model").find_each(events)
    for xyz, found in zip(events, together, strict=True):
        order = np.random.default_rng(0).permutation(len(xyz))
        labels, probability = dipole.find_with_probability(xyz[order])
        assert (labels == found.labels[order]).all()
        assert (probability == found.probability[order]).all()
        assert np.bincount(labels[labels >= 0]).min() >= 3


@one_search_unless_slow
def test_tracks_that_start_in_one_hit_both_list_it(preset):
    """Pairs of lines through a telescope, which part after their first plane."""

    def event(seed):
        rng = np.random.default_rng(seed)
        start = np.repeat(rng.uniform(-20, 20, (10, 2)), 2, axis=0)
        z = 50.0 * np.arange(6)
        xy = start[:, None] + rng.normal(0, 0.01, (20, 1, 2)) * z[:, None] + rng.normal(0, 0.003, (20, 6, 2))
        xy[1::2, 0] = xy[0::2, 0]
        return np.dstack([xy, np.tile(z, (20, 1))]).reshape(-1, 3), np.repeat(np.arange(1, 21), 6)

    tracker = Tracker.train(*zip(*map(event, range(100)), strict=True), preset=preset)
    xyz, ids = event(1000)
    (found,) = tracker.find_each([xyz])
    rows = np.r_[np.arange(len(xyz)), found.shared.rows]
    labels = np.r_[found.labels, found.shared.labels]
    tracks = [{tuple(point) for point in xyz[rows[labels == label]]} for label in range(labels.max() + 1)]
    assert sum({tuple(point) for point in xyz[ids == each]} in tracks for each in range(1, 21)) >= 18


@pytest.mark.parametrize(
    "xyz",
    [
        np.zeros((0, 3)),
        np.zeros((50, 3)),
        np.array([[0, 0, 100.0], [0, 0, 200]]),
        np.c_[np.zeros((10, 2)), 100 * np.arange(10)],
        np.c_[np.arange(40), np.zeros(40), np.full(40, 100)],
        np.random.default_rng(0).normal(0, 1e30, (50, 3)),
    ],
)
def test_degenerate_events_get_finite_answers(dipole, xyz):
    labels, probability = dipole.find_with_probability(xyz, force=True)
    assert labels.shape == (len(xyz),)
    assert ((probability >= 0) & (probability <= 1)).all()


def test_events_that_would_lose_their_tracks_are_refused(dipole):
    (xyz,), _ = toy("dipole", 1, seed=3)
    with pytest.raises(GyrotrackError, match="seem to be in cm"):
        dipole.find(xyz / 10)
    with pytest.raises(GyrotrackError, match="where the model has seen none"):
        dipole.find(xyz + np.array([0, 0, 60]))
    with pytest.raises(GyrotrackError, match="tracks are being lost"):
        dipole.find(xyz + np.random.default_rng(0).normal(0, [3, 3, 0], xyz.shape))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("link_runs", lambda tensor: torch.full(tensor.shape, 60_000).to(tensor.dtype)),
        ("link_starts", lambda tensor: tensor.flip(0)),
        ("tree_axis", lambda tensor: tensor + 3),
        ("tree_cut", lambda tensor: tensor[:-1]),
        ("traits", lambda tensor: tensor[:-1]),
        ("axes", lambda tensor: tensor * torch.nan),
        ("cuts", lambda tensor: tensor[:-1]),
    ],
)
def test_a_damaged_model_is_refused(dipole, tmp_path, name, damage):
    dipole.save(tmp_path)
    tensors = {key: value.clone() for key, value in load_file(tmp_path / "weights.safetensors").items()}
    tensors[f"general.{name}"] = damage(tensors[f"general.{name}"]).contiguous()
    save_file(tensors, tmp_path / "weights.safetensors")
    with pytest.raises(GyrotrackError):
        Tracker.load(tmp_path)


@pytest.mark.parametrize("search", [Forwarder], indirect=True)
@pytest.mark.parametrize("name", ["link_runs", "voxel_order"])
def test_lists_that_repeat_a_voxel_are_refused(dipole, tmp_path, name):
    """The search's tables have room for each hit once."""
    dipole.save(tmp_path)
    tensors = {key: value.clone() for key, value in load_file(tmp_path / "weights.safetensors").items()}
    tensors[f"general.{name}"][1:] = tensors[f"general.{name}"][0]
    save_file(tensors, tmp_path / "weights.safetensors")
    with pytest.raises(GyrotrackError, match="damaged"):
        Tracker.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("search", [Forwarder], indirect=True)
def test_a_heap_of_hits_is_refused_by_the_quick_search(dipole):
    (xyz,), _ = toy("dipole", 1, seed=3)
    heap = np.repeat(xyz, 2000, axis=0)
    with pytest.raises(GyrotrackError, match="too dense"):
        dipole.find(heap + np.random.default_rng(0).normal(0, [0.1, 0.1, 0], heap.shape), force=True)


@pytest.mark.slow
@pytest.mark.parametrize("search", [Forwarder], indirect=True)
def test_the_exported_quick_search_finds_the_same_tracks(dipole, tmp_path):
    gyrotrack.export_tracker(dipole, tmp_path / "library")
    library = gyrotrack.ExportedTracker(tmp_path / "library")
    events, _ = toy("dipole", 4, seed=5)
    for xyz in (*events, np.vstack(events), events[0][:2], events[0][:0], events[0] * 1e30):
        expected = dipole.find_with_probability(xyz, force=True)
        np.testing.assert_array_equal(library.find_with_probability(xyz, force=True), expected)


def test_drift_wires_are_refused_with_the_reason():
    """Each hit is given at the middle of its wire, in rings of staggered cells."""
    events, ids = toy("tpc", 12)
    wires = []
    for xyz in events:
        ring = np.round(np.hypot(xyz[:, 0], xyz[:, 1]) / 10.213)
        pitch = 2 * np.pi / np.round(5 * ring)
        phi = (np.round(np.arctan2(xyz[:, 1], xyz[:, 0]) / pitch + ring / 2) - ring / 2) * pitch
        wires.append(np.c_[10.213 * ring * np.cos(phi), 10.213 * ring * np.sin(phi), 0 * phi])
    with pytest.raises(GyrotrackError, match="seem to be wires"):
        Tracker.train(wires, ids)


@one_search_unless_slow
def test_a_model_without_layers_is_fine_tuned_but_not_adapted(dipole, preset, tmp_path):
    dipole.save(tmp_path / "model")
    gyrotrack.simulate_toy("dipole", tmp_path / "events.parquet", 30, seed=4)
    with pytest.raises(GyrotrackError, match="cylinders and discs"):
        gyrotrack.adapt_tracker(tmp_path / "events.parquet", tmp_path / "adapted", tmp_path / "model")
    tuned = gyrotrack.train_tracker(
        tmp_path / "events.parquet", tmp_path / "tuned", start_from=tmp_path / "model"
    )
    assert torch.equal(tuned.follower.tree.cut, dipole.follower.tree.cut)
    assert score(tuned, *toy("dipole", 20, seed=1)) > 0.95
