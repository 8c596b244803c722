"""The compiled pass, which `Tracker.find` and `tracks find` take by themselves, against the pass in Python."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from msgspec import structs

from gyrotrack import GyrotrackError, Tracker, find_tracks
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking import tracker as tracker_module
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.export import compiled

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

((HITS, TRUTH),) = read_labelled(EVENT)
SMALL = HITS.xyz[np.isin(TRUTH.particle_id, np.unique(TRUTH.particle_id[TRUTH.weight > 0])[:200])]
COMMAND = """
import atexit, sys
from gyrotrack.cli.main import main
atexit.register(lambda: print(sorted({"torch", "numba"} & set(sys.modules))))
main()
"""


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.delenv(compiled.SWITCH)


@pytest.fixture
def python_passes(monkeypatch):
    """The number of events in each."""
    passes, original = [], tracker_module.find_in_batches

    def counted(tracker, events, *options):
        passes.append(len(events))
        return original(tracker, events, *options)

    monkeypatch.setattr(tracker_module, "find_in_batches", counted)
    return passes


@pytest.fixture
def warm():
    tracker = Tracker.load("fast", threads=2)
    tracker.find(SMALL)
    return tracker


def test_a_team_of_threads_finds_what_one_does(warm, python_passes):
    turned = [HITS.xyz * [x, y, 1] for x in (1, -1) for y in (1, -1)]
    large = np.vstack(turned)
    (expected,) = warm.search_each([large], force=True)
    for warm.threads in (1, 2, 5):
        np.testing.assert_array_equal(warm.find_with_probability(large, force=True), expected.tracks[:2])
    assert python_passes == [1]


def test_it_gives_pythons_answers_and_leaves_refusals_to_python(warm, python_passes):
    events = [
        SMALL,
        SMALL[:2],
        SMALL / 1000,
        SMALL[:0],
        SMALL * np.nan,
        HITS.xyz,
        np.vstack([SMALL, [[1e300] * 3]]),
    ]
    found = warm.find_each(events)
    assert python_passes == [2]  # the event in metres, and the one beyond single precision
    for own, expected in zip(found, warm.search_each(events), strict=True):
        if isinstance(expected, GyrotrackError):
            assert str(own) == str(expected)
            continue
        for column, wanted in zip(
            (*own[:2], *own.shared), (*expected.tracks[:2], *expected.tracks.shared), strict=True
        ):
            np.testing.assert_array_equal(column, wanted, strict=True)


def test_a_changed_tracker_is_not_answered_by_the_old_pass(warm):
    cuts = structs.replace(warm.card.settings.assignment, real=1.0)
    warm.card = structs.replace(warm.card, settings=structs.replace(warm.card.settings, assignment=cuts))
    assert warm.find(SMALL, force=True).max() == -1


def test_a_warm_tracker_can_go_to_another_process(warm, python_passes):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(warm)).find(SMALL), warm.find(SMALL))
    assert not python_passes


def test_the_command_needs_no_torch_and_writes_pythons_rows(warm, python, tmp_path, monkeypatch):
    done = python(COMMAND, "tracks", "find", EVENT, "--model", "fast", "-o", tmp_path / "compiled.parquet")
    assert done.stdout.endswith("[]\n")
    monkeypatch.setenv(compiled.SWITCH, "0")
    find_tracks("fast", EVENT, tmp_path / "python.parquet")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("compiled", "python"))
    )


def test_the_command_refuses_in_pythons_words(warm, command, tmp_path):
    pd.DataFrame(SMALL / 10, columns=list("xyz")).to_csv(tmp_path / "cm.csv", index=False)
    outcome = command("tracks", "find", tmp_path / "cm.csv", "--model", "fast", "-o", tmp_path / "out.csv")
    with pytest.raises(GyrotrackError) as refusal:
        warm.find(SMALL / 10)
    assert outcome.status == 1
    assert str(refusal.value) in outcome.err


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_python_answers(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", compiler)
    Tracker.load("fast").save(tmp_path / "model")
    assert find_tracks(tmp_path / "model", EVENT, tmp_path / "out.csv", threads=1)["tracks"] > 100
