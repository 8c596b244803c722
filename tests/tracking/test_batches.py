import dataclasses
import json

import numpy as np
import pytest
import torch
from msgspec import structs

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.hits import read_labelled
from gyrotrack.tracking import batches
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.finding import gates

((HITS, TRUTH),) = read_labelled(EVENT)


def some_particles(seed, count):
    ids = np.random.default_rng(seed).permutation(np.unique(TRUTH.particle_id[TRUTH.weight > 0]))
    return HITS.xyz[np.isin(TRUTH.particle_id, ids[:count])]


# Some share hits, one is another again, and some are too small for a track.
EVENTS = [some_particles(seed, count) for seed, count in enumerate([30, 0, 300, 1, 30, 100])]
EVENTS += [EVENTS[0], HITS.xyz[:2], np.vstack([EVENTS[4], EVENTS[4][::-1]])]


@pytest.fixture(scope="module", params=["fast", "accurate"])
def tracker(request):
    return Tracker.load(request.param, "cpu")


def agreement(expected, found):
    return tally(expected + 1, 1.0 * (expected >= 0), found).score


@pytest.mark.parametrize(("threads", "most_events"), [(1, 100), (3, 2)])
def test_each_event_gets_the_tracks_that_it_would_alone(tracker, threads, most_events, monkeypatch):
    monkeypatch.setattr(batches, "MAX_EVENTS_PER_BATCH", most_events)
    together = dataclasses.replace(tracker, threads=threads).find_each(iter(EVENTS))
    for xyz, found in zip(EVENTS, together, strict=True):
        labels, probability = tracker.find_with_probability(xyz)
        assert found.labels.tolist() == labels.tolist()
        assert found.probability.tolist() == probability.tolist()
    assert together[2].labels.max() > 250


def test_only_the_sparse_events_of_a_batch_get_a_round_with_max_hits():
    whole, limited = Tracker.load("fast", "cpu", threads=1), Tracker.load("fast", "cpu", threads=1)
    limited.rounds[1].settings = structs.replace(limited.rounds[1].settings, max_hits=150)
    first_only = dataclasses.replace(whole, rounds=whole.rounds[:1])
    sparse, dense = EVENTS[0], HITS.xyz
    for xyz, found, right, wrong in zip(
        (sparse, dense),
        limited.find_each([sparse, dense], force=True),
        (whole, first_only),
        (first_only, whole),
        strict=True,
    ):
        assert found.labels.tolist() == right.find(xyz, force=True).tolist()
        assert found.labels.tolist() != wrong.find(xyz, force=True).tolist()


def test_a_refused_event_is_named_and_harms_no_other(tracker, monkeypatch):
    monkeypatch.setattr(gates, "MAX_TRIPLETS", 3000)
    events = [EVENTS[0], EVENTS[0] / 10, [[0, np.nan, 0]], HITS.xyz, EVENTS[4]]
    first, *refusals, last = tracker.find_each(events)
    assert [found.labels.tolist() for found in (first, last)] == [
        tracker.find(events[i]).tolist() for i in (0, 4)
    ]
    for refusal, cause in zip(refusals, ["in cm", "not finite", "too dense"], strict=True):
        assert cause in str(refusal)
    with pytest.raises(GyrotrackError, match=r"event 1: .* in cm"):
        tracker.find_many(events)


def test_no_events_and_a_single_one_that_is_not_in_a_list(tracker):
    assert tracker.find_many([]) == []
    with pytest.raises(GyrotrackError, match="a list of events"):
        tracker.find_many(EVENTS[0])


def test_the_gpus_pass_gives_the_cpus_tracks_in_the_cuda_simulator(python, monkeypatch, tmp_path):
    events = [some_particles(1, 2), some_particles(2, 3)]
    np.savez(tmp_path / "events.npz", *events)
    code = """
import json, sys
import numpy as np
from gyrotrack import Tracker
from gyrotrack.kernels.launch import gpu
tracker = Tracker.load("fast", "cpu")
events = list(np.load(sys.argv[1]).values())
labels = tracker.find_many(events)
pt = tracker.fit(events[0], labels[0])["pt"]
print(json.dumps([[each.tolist() for each in labels], pt.tolist(), sorted(gpu().launches)]))
"""
    tracker = Tracker.load("fast", "cpu")
    expected = tracker.find_many(events)
    expected_pt = tracker.fit(events[0], expected[0])["pt"]
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    done = python(code, tmp_path / "events.npz")
    assert done.returncode == 0, done.stderr
    labels, pt, launched = json.loads(done.stdout)
    assert labels == [each.tolist() for each in expected]
    assert [max(each) + 1 for each in labels] == [2, 3]
    assert pt == pytest.approx(expected_pt, rel=1e-4)
    assert {"_extend_chain", "_list_takers", "_attend_one_query", "_accept", "_filter_track"} <= set(launched)


@pytest.mark.gpu
def test_a_gpu_finds_and_fits_as_the_cpu_does_and_repeats_itself(tracker, monkeypatch):
    on_gpu = Tracker.load(tracker.origin, "cuda")
    expected = tracker.find(HITS.xyz)
    labels = on_gpu.find(HITS.xyz)
    assert agreement(expected, labels) > 0.999
    order = np.random.default_rng(0).permutation(len(labels))
    assert np.array_equal(on_gpu.find(HITS.xyz[order]), labels[order])

    alone = [on_gpu.find(xyz).tolist() for xyz in EVENTS]
    assert [each.tolist() for each in on_gpu.find_many(EVENTS)] == alone
    monkeypatch.setattr(batches, "MAX_EVENTS_PER_BATCH", 2)
    assert [each.tolist() for each in on_gpu.find_many(EVENTS * 4)] == alone * 4

    fitted = on_gpu.fit(HITS.xyz, expected)
    for name, column in tracker.fit(HITS.xyz, expected).items():
        assert np.isclose(fitted[name], column, rtol=1e-2, atol=1e-9, equal_nan=True).mean() > 0.99, name
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
