"""The fit learns from true tracks here, so that no finder has to be trained."""

from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec import structs
from safetensors.numpy import load_file
from toy_detector import RADII_MM, toy_event, toy_particles

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.core.events import Hits, Truth
from gyrotrack.core.progress import SILENT
from gyrotrack.core.settings import Schedule
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.detector.description import Detector
from gyrotrack.tracking.detector.layers import learn_layers
from gyrotrack.tracking.training.context import StageContext, change_settings
from gyrotrack.tracking.training.fit import learn_fit
from gyrotrack.tracking.training.samples import TrainingEvent

PLANES_MM = np.linspace(200, 1200, 6)


def solenoid(seed):
    return *toy_event(seed), toy_particles(seed, -3.0)


def in_mev(seed):
    xyz, particle, columns = solenoid(seed)
    return xyz, particle, columns | {name: 1000 * columns[name] for name in ("px", "py", "pz")}


def no_field(seed):
    columns = toy_particles(seed, 2.0)
    direction = np.column_stack(
        [columns[name] / np.hypot(columns["px"], columns["py"]) for name in ("px", "py", "pz")]
    )
    xyz = (direction[1:, None] * np.array(RADII_MM)[:, None]).reshape(-1, 3)
    return np.random.default_rng(seed).normal(xyz, 0.02), np.arange(1, 121).repeat(6), columns


def dipole(seed):
    """A fixed target, with 1 T along y."""
    rng = np.random.default_rng(seed)
    tx, ty = rng.uniform(-0.2, 0.2, (2, 121))
    pz = rng.uniform(2, 20, 121)
    q = rng.choice((-1.0, 1.0), 121)
    x = np.outer(tx, PLANES_MM) - np.outer(0.3e-3 * q / pz, PLANES_MM**2 / 2)
    xyz = np.stack(np.broadcast_arrays(x, np.outer(ty, PLANES_MM), PLANES_MM), 2)[1:].reshape(-1, 3)
    columns = {"px": tx * pz, "py": ty * pz, "pz": pz, "q": q} | dict.fromkeys(
        ("vx", "vy", "vz"), np.zeros(121)
    )
    return rng.normal(xyz, (0.02, 0.02, 0)), np.arange(1, 121).repeat(6), columns


def learned(make, monkeypatch):
    """A tracker with the fit for such events, and what its training said."""
    events = []
    for seed in range(3):
        xyz, particle, columns = make(seed)
        hits = Hits("toy", seed, np.arange(len(xyz)), xyz)
        truth = Truth("toy", seed, hits.hit_id, particle, np.ones(len(xyz)))
        events.append(TrainingEvent(hits, truth, columns | {"particle_id": np.arange(121)}))
    tracker = Tracker.load("fast", "cpu").without_reference()
    xyz = np.concatenate([event.hits.xyz for event in events])
    tracker.detector = Detector.aligned(learn_layers(np.hypot(*xyz.T[:2]), xyz[:, 2]))
    labels = cycle(event.truth.particle_id - 1 for event in events)

    def find(xyz, *_):
        """Noise that training adds comes last."""
        own = next(labels)
        return np.pad(own, (0, len(xyz) - len(own)), constant_values=-1)

    monkeypatch.setattr(tracker, "find", find)
    brief = Schedule(steps=2, batch=32)
    settings = structs.replace(tracker.card.settings.training, detector=brief, errors=brief)
    said = []
    progress = SimpleNamespace(say=said.append, track=SILENT.track)
    tracker.fitter = learn_fit(tracker, events, StageContext("fit", (), settings, 0, None, progress))
    return tracker, " ".join(said)


def test_in_a_solenoid_the_field_and_the_momenta_are_measured(monkeypatch):
    tracker, _ = learned(solenoid, monkeypatch)
    xyz, particle, columns = solenoid(9)
    fits = tracker.fit(xyz, particle - 1)
    assert tracker.field_tesla == pytest.approx(-3, rel=0.02)
    assert np.median(fits["pt"] / np.hypot(columns["px"], columns["py"])[1:]) == pytest.approx(1, abs=0.02)
    assert np.mean(fits["charge"] == columns["q"][1:]) > 0.98


@pytest.mark.parametrize(
    ("make", "cause"),
    [(no_field, "no magnetic field along z"), (dipole, "no magnetic field along z"), (in_mev, "in GeV")],
)
def test_a_fit_that_cannot_measure_momenta_gives_none_whatever_field_is_claimed(monkeypatch, make, cause):
    tracker, said = learned(make, monkeypatch)
    assert cause in said
    xyz, particle, _ = make(9)
    for field_tesla in (None, 2.0):
        with pytest.raises(GyrotrackError, match="cannot fit tracks"):
            tracker.fit(xyz, particle - 1, field_tesla=field_tesla, force=True)


def test_the_command_learns_the_fit_alone_and_needs_momenta(command, tmp_path):
    tracker = Tracker.load("fast", "cpu")
    brief = Schedule(steps=2, batch=32)
    change_settings(
        tracker, training=structs.replace(tracker.card.settings.training, detector=brief, errors=brief)
    )
    tracker.save(tmp_path / "old")
    options = "--model", tmp_path / "old", "-o", tmp_path / "new", "--threads", 1
    barrel = pq.read_table(
        EVENT, filters=[("z", ">", -500), ("z", "<", 500)]
    )  # whose field needs no learning
    pq.write_table(barrel, tmp_path / "barrel.parquet")
    pq.write_table(barrel.select(["x", "y", "z", "particle_id"]), tmp_path / "bare.parquet")
    refused = command("tracks", "train-fit", tmp_path / "bare.parquet", *options)
    assert refused.status and "particles' momenta" in " ".join(refused.err.split())
    assert not (tmp_path / "new").exists()

    assert command("tracks", "train-fit", tmp_path / "barrel.parquet", *options).status == 0
    old, new = (load_file(tmp_path / name / "weights.safetensors") for name in ("old", "new"))
    changed = {name.split(".")[0] for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {"fit"} and old.keys() == new.keys()
    refitted = Tracker.load(tmp_path / "new", "cpu")
    assert refitted.field_tesla == pytest.approx(2, rel=0.02)
    assert refitted.card.reference.chi2_per_ndf != tracker.card.reference.chi2_per_ndf
