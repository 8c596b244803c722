"""The library of a tracker that has a general pass."""

import ctypes
import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

from gyrotrack import ExportedTracker, GyrotrackError, Tracker, export_tracker
from gyrotrack.io.hits import read_hits
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.export.exported import LibraryFailure
from gyrotrack.tracking.toys.events import toy_events

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

BRIEFLY = """
[general]
filters = { steps = 60, batch = 512 }
gnn = { steps = 30, batch = 512 }
scorers = { steps = 60, batch = 256 }
"""


class Shared(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("capacity", "count", "hits", "labels", "probability")]


def dipole_events(count, seed):
    events = [event for _, event in pd.DataFrame(toy_events("dipole", count, seed)).groupby("event_id")]
    return [event[list("xyz")].to_numpy(np.float32) for event in events], events


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    preset = tmp_path_factory.mktemp("preset") / "briefly.toml"
    preset.write_text(BRIEFLY)
    xyz, tables = dipole_events(12, 0)
    particle_ids = [table.particle_id.to_numpy() for table in tables]
    return Tracker.train(xyz, particle_ids, preset=preset, device="cpu", threads=1, force=True)


@pytest.fixture(scope="module")
def library(tracker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "dipole"
    export_tracker(tracker, folder)
    return ExportedTracker(folder)


def assert_finds_alike(tracker, library, xyz):
    expected = tracker.find_with_probability(xyz, force=True)
    np.testing.assert_array_equal(library.find_with_probability(xyz, force=True), expected)


def test_it_finds_as_the_tracker_does(tracker, library):
    events, _ = dipole_events(4, 1)
    assert library.find(events[0]).max() > 10
    for xyz in (*events, np.vstack(events), events[0][:2], events[0][:0], events[0] * 0, events[0] * 1e30):
        assert_finds_alike(tracker, library, xyz)


def test_it_refuses_what_the_tracker_does(tracker, library):
    ((xyz,), _) = dipole_events(1, 1)
    for changed in (xyz / 1000, xyz[::2]):
        with pytest.raises(GyrotrackError) as refusal:
            tracker.find(changed)
        with pytest.raises(LibraryFailure) as failure:
            library.find(changed)
        assert failure.value.code == "UNSUITED"
        assert str(failure.value)[:50] == str(refusal.value)[:50]


def test_shared_hits_are_handed_over_or_counted(tracker, library):
    xyz = np.ascontiguousarray(np.vstack(dipole_events(6, 2)[0]))
    (expected,) = tracker.find_each([xyz], force=True)
    count = len(expected.shared.rows)
    assert count
    columns = [np.empty(count, dtype) for dtype in (np.int64, np.int32, np.float32)]
    shared = Shared(count - 1, 0, *(column.ctypes.data for column in columns))
    options = np.array([0, 0, 0, 1])  # force
    arguments = xyz, len(xyz), options, np.empty(len(xyz), np.int32), None, ctypes.addressof(shared)
    with pytest.raises(LibraryFailure, match="room"):
        library._call("find_with", *arguments)
    shared.capacity = shared.count
    library._call("find_with", *arguments)
    np.testing.assert_array_equal(columns, expected.shared)


@pytest.mark.slow
def test_a_general_pass_after_layered_rounds(tracker, tmp_path):
    both = dataclasses.replace(Tracker.load("fast", "cpu"), follower=tracker.follower)
    export_tracker(both, tmp_path / "both")
    (hits,) = read_hits(EVENT)
    assert_finds_alike(both, ExportedTracker(tmp_path / "both"), hits.xyz.astype(np.float32))
