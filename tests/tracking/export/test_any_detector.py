"""The library of a tracker that has a general pass."""

import ctypes
import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
from release import questions

from gyrotrack import ExportedTracker, GyrotrackError, Tracker, export_tracker
from gyrotrack.tracking.export.exported import LibraryFailure
from gyrotrack.tracking.toys.events import toy_events

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

BRIEFLY = """
[general]
filters = { steps = 60, batch = 512 }
gnn = { steps = 30, batch = 512 }
scorers = { steps = 60, batch = 256 }
forwarding.tried = false
"""


class Shared(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("capacity", "count", "hits", "labels", "probability")]


def toy(name, count, seed):
    tables = [table for _, table in pd.DataFrame(toy_events(name, count, seed)).groupby("event_id")]
    return [np.ascontiguousarray(table[list("xyz")], np.float32) for table in tables], tables


def times_of(xyz):
    """An extra input, which need not help."""
    return np.cos(xyz[:, 2:] % 7, dtype=float)


def trained(name, count, folder, with_momenta):
    (folder / "briefly.toml").write_text(BRIEFLY)
    xyz, tables = toy(name, count, 0)
    particles = [table[table.particle_id > 0].drop_duplicates("particle_id") for table in tables]
    return Tracker.train(
        [np.hstack([each, times_of(each)]) for each in xyz],
        [table.particle_id.to_numpy() for table in tables],
        particles=particles if with_momenta else None,
        preset=folder / "briefly.toml",
        inputs="time",
        device="cpu",
        threads=1,
        force=True,
    )


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    return trained("dipole", 12, tmp_path_factory.mktemp("preset"), True)


@pytest.fixture(scope="module")
def library(tracker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "dipole"
    export_tracker(tracker, folder)
    return ExportedTracker(folder)


def assert_finds_and_fits_alike(tracker, library, xyz, **options):
    event = xyz, times_of(xyz) if tracker.extra_inputs else None
    expected = tracker.find_with_probability(*event, force=True)
    np.testing.assert_array_equal(library.find_with_probability(*event, force=True), expected)
    wanted, fits = (each.fit(xyz, expected[0], force=True, **options) for each in (tracker, library))
    assert list(fits) == list(wanted)
    for name, column in wanted.items():
        np.testing.assert_allclose(fits[name], column, rtol=1e-5, err_msg=name, strict=True)


def test_it_finds_and_fits_as_the_tracker_does(tracker, library):
    events, _ = toy("dipole", 4, 1)
    assert library.find(events[0], times_of(events[0])).max() > 10
    for xyz in (*events, np.vstack(events), events[0][:2], events[0][:0], events[0] * 0, events[0] * 1e30):
        assert_finds_and_fits_alike(tracker, library, xyz)
    assert_finds_and_fits_alike(tracker, library, events[0], field_tesla=-0.7, mass_gev=0.938)


def test_it_refuses_what_the_tracker_does(tracker, library):
    ((xyz,), _) = toy("dipole", 1, 1)
    for changed in (xyz / 1000, xyz[::2]):
        with pytest.raises(GyrotrackError) as refusal:
            tracker.find(changed, times_of(xyz)[: len(changed)])
        with pytest.raises(LibraryFailure) as failure:
            library.find(changed, times_of(xyz)[: len(changed)])
        assert failure.value.code == "UNSUITED"
        assert str(failure.value)[:50] == str(refusal.value)[:50]


def test_shared_hits_are_handed_over_or_counted(tracker, library):
    xyz = np.vstack(toy("dipole", 6, 2)[0])
    (expected,) = tracker.find_each([xyz], [times := times_of(xyz)], force=True)
    count = len(expected.shared.rows)
    assert count
    listed = library._library.find(xyz, times, None, True, most_shared=len(xyz)).shared
    for column, wanted in zip(listed, expected.shared, strict=True):
        np.testing.assert_array_equal(column, wanted)
    columns = [np.empty(count, dtype) for dtype in (np.int64, np.int32, np.float32)]
    shared = Shared(count - 1, 0, *(column.ctypes.data for column in columns))
    options = np.array([times.ctypes.data, 0, 0, 1])  # and force
    arguments = xyz, len(xyz), options, np.empty(len(xyz), np.int32), None, ctypes.addressof(shared)
    with pytest.raises(LibraryFailure, match="room"):
        library._library._call("find_with", *arguments)
    shared.capacity = shared.count
    library._library._call("find_with", *arguments)
    np.testing.assert_array_equal(columns, expected.shared)


@pytest.mark.slow
def test_a_general_pass_after_layered_rounds(tracker, tmp_path):
    both = dataclasses.replace(Tracker.load(questions.model("own-tracker"), "cpu"), follower=tracker.follower)
    export_tracker(both, tmp_path / "both")
    xyz, _ = questions.hits_for("own-tracker")
    assert_finds_and_fits_alike(both, ExportedTracker(tmp_path / "both"), xyz.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "events", "field_tesla"), [("telescope", 15, None), ("tpc", 3, 1.4), ("five-layers", 10, None)]
)
def test_lines_loopers_and_an_unknown_field(tmp_path, name, events, field_tesla):
    own = trained(name, events, tmp_path, False)
    export_tracker(own, tmp_path / name)
    for xyz in toy(name, 2, 1)[0]:
        assert_finds_and_fits_alike(own, ExportedTracker(tmp_path / name), xyz, field_tesla=field_tesla)
