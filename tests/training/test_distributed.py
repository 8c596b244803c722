import ipaddress
import json
import socket
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from toy_clouds import TINY, rays
from toy_detector import toy_event
from toy_distributed import Flat, flat, learner, loss_of, train, train_every_way

from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.table.writers import write_table
from gyrotrack.jets.demo import DEMO_JETS
from gyrotrack.training import loop
from gyrotrack.training.checkpoints import load_checkpoint, save_checkpoint
from gyrotrack.training.distributed import loopback_interface, run_distributed
from gyrotrack.training.loop import fit


@pytest.fixture(autouse=True, scope="module")
def restore_checkpoint_interval():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", loop.CHECKPOINT_SECONDS)
        yield


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return run_distributed(partial(train_every_way, tmp_path_factory.mktemp("ranks")), 2, "cpu")


def alone(steps):
    """One process, on each two batches at once."""
    model, optimizer = learner()
    pairs = [range(steps)[first : first + 2] for first in range(0, steps, 2)]

    def loss(update, generator):
        return torch.stack([loss_of(model, step) for step in pairs[update]]).mean()

    fit(model, loss, Flat(steps=len(pairs)), seed=0, label="toy", optimizer=optimizer)
    return model


def test_two_processes_learn_what_one_does_from_both_their_batches_and_stay_alike(two_ranks):
    weights, _, (first, second) = two_ranks["even"]
    assert_close(first, second, rtol=0, atol=0)  # the curvature is among them
    assert_close(weights, flat(alone(20)))
    assert not torch.allclose(weights, flat(learner()[0]))


def test_each_step_is_taken_once_though_the_world_size_does_not_divide_their_number(two_ranks):
    weights, taken, _ = two_ranks["odd"]
    assert [steps.tolist() for steps in taken] == [[1, 0, 1, 0, 1, 0, 1], [0, 1, 0, 1, 0, 1, 0]]
    assert_close(weights, flat(alone(7)))


def test_every_rank_follows_the_hooks_of_rank_zero(two_ranks):
    validated, weights, best_steps, counts = two_ranks["hooks"]
    assert_close(weights, [validated, validated], rtol=0, atol=0)
    assert [int(step) for step in best_steps] == [4, 4]
    assert [count.tolist() for count in counts] == [[0, 2, 4], [0, 2, 4]]


def test_no_other_machine_can_reach_the_processes(two_ranks):
    assert two_ranks["listening"]
    assert all(ipaddress.ip_address(address).is_loopback for address in two_ranks["listening"])


@pytest.mark.parametrize("name", ["lo", "lo0"])
def test_the_loopback_interface_is_found_under_the_name_that_this_system_gives_it(monkeypatch, name):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "en0"), (2, name)])
    assert loopback_interface() == name


def test_without_a_loopback_interface_no_other_is_used(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "ethernet_0")])
    with pytest.raises(GyrotrackError, match=r"has ethernet_0; use --processes 1"):
        loopback_interface()


@pytest.mark.slow
def test_a_killed_process_ends_the_training_and_the_same_call_resumes(tmp_path):
    with pytest.raises(GyrotrackError, match="it was killed; run this again"):
        run_distributed(partial(train, tmp_path, 20, deadly_step=7), 2, "cpu")
    assert load_checkpoint(tmp_path / "checkpoint", *learner()) == 6
    assert_close(run_distributed(partial(train, tmp_path, 20), 2, "cpu")[0], flat(alone(20)))


def test_a_second_training_in_one_process_is_the_first_again_even_under_slurm(monkeypatch):
    first = flat(alone(3))
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "array")
    assert_close(flat(alone(3)), first, rtol=0, atol=0)


def test_a_compiled_models_checkpoint_loads_in_a_plain_one(tmp_path):
    trained, (plain, optimizer) = alone(3), learner()
    save_checkpoint(tmp_path / "checkpoint", 3, torch.compile(trained, backend="eager"), optimizer)
    assert load_checkpoint(tmp_path / "checkpoint", plain, optimizer) == 3
    assert_close(flat(plain), flat(trained), rtol=0, atol=0)


def table(file, events, label):
    points, labels = map(np.concatenate, zip(*events, strict=True))
    event_id = np.repeat(np.arange(len(events)), len(events[0][1]))
    write_table(file, {"event_id": event_id, label: labels, **dict(zip("xyz", points.T, strict=False))})
    return file


TRACKS = """
[training]
samples = 60000
filters = {steps = 240, batch = 256}
gnn = {steps = 160, batch = 1000}
transformer = {steps = 240, batch = 32}
[[rounds]]
cells = 80
transformer = {width = 16, hidden = 16, blocks = 1}
"""


@pytest.mark.slow
@pytest.mark.parametrize("job", ["tracks", "clusters", "jets"])
def test_each_train_command_does_about_as_well_on_two_processes(command, tmp_path, job):
    (preset := tmp_path / "tiny.toml").write_text(TRACKS if job == "tracks" else TINY)
    if job == "tracks":
        given = (
            table(tmp_path / "a.parquet", list(map(toy_event, range(24))), "particle_id"),
            "--preset",
            preset,
        )
    elif job == "clusters":
        data = table(tmp_path / "a.parquet", [rays(np.random.default_rng(i)) for i in range(40)], "label")
        given = data, "--preset", preset, "--coordinates", "x,y", "--rotation", "x,y", "--steps", 300
    else:
        given = DEMO_JETS, "--signal", "Tbqq", "--steps", 200, "--seeds", 2

    def quality(processes):
        model, result = tmp_path / f"model{processes}", tmp_path / f"{processes}.csv"
        done = command(job, "train", *given, "-o", model, "--device", "cpu", "--processes", processes)
        assert done.status == 0, done.err
        if job == "tracks":
            xyz, particle = toy_event(99)
            return tally(particle, 1.0 * (particle > 0), Tracker.load(model).find(xyz)).score
        command(job, "tag" if job == "jets" else "find", given[0], "-o", result, "--model", model)
        figures = json.loads(command(job, "score", given[0], result, "--json").out)
        return figures["auc" if job == "jets" else "score"]

    one, two = quality(1), quality(2)
    print(job, one, two)
    assert two > max(one - 0.05, 0.8)
    assert not list(tmp_path.glob("*.unfinished"))
