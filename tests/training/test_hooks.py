import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gyrotrack.core.settings import Schedule
from gyrotrack.nn.mlp import MLP
from gyrotrack.training import loop
from gyrotrack.training.hooks import KeepBest
from gyrotrack.training.loop import fit

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def climb(peaks, *, steps=30, checkpoint=None, interrupt_at=None, device="cpu", **options):
    """Every weight grows with each step, and copy i validates best at step `peaks[i]`."""
    model = nn.ParameterList([torch.zeros(len(peaks), 2)]).to(device)
    seen = {}

    def draw(step, generator):
        if step == interrupt_at:
            raise KeyboardInterrupt

    def validate(step):
        seen[step] = model[0].clone()
        return -(step - torch.tensor(peaks)).abs()

    best = KeepBest(model, validate, every=4, copies=len(peaks), **options)
    taken = fit(
        model,
        lambda step, generator: -model[0].sum(1),
        Schedule(steps=steps, weight_decay=0),
        seed=0,
        label="climb",
        hooks=[best],
        checkpoint=checkpoint,
        optimizer=torch.optim.AdamW(model.parameters(), fused=True, capturable=device == "cuda"),
        draw=draw,
    )
    return model[0].detach(), best, seen, taken


@pytest.mark.parametrize("device", DEVICES)
def test_each_copy_ends_with_the_weights_of_its_own_best_step(device):
    weights, best, seen, taken = climb([8, 20, 99, torch.nan], device=device)
    assert list(seen) == [4, 8, 12, 16, 20, 24, 28, 30]
    assert taken == 30
    assert best.best_step.tolist() == [8, 20, 30, -1]
    assert_close(weights, torch.stack([seen[8][0], seen[20][1], seen[30][2], seen[30][3]]), rtol=0, atol=0)
    assert weights[0, 0] < weights[1, 0] < weights[2, 0]


def test_the_starting_weights_can_be_the_best():
    weights, best, _, _ = climb([0], include_start=True)
    assert int(best.best_step) == 0
    assert not weights.any()


def test_patience_ends_the_training_and_a_second_call_does_not_go_on(tmp_path):
    weights, _, _, taken = climb([4, 8], patience=2, checkpoint=tmp_path / "checkpoint")
    assert taken == 16
    again, _, seen, taken = climb([4, 8], patience=2, checkpoint=tmp_path / "checkpoint")
    assert (taken, seen) == (16, {})
    assert_close(again, weights, rtol=0, atol=0)


def test_a_best_step_from_before_an_interruption_is_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        climb([8, 20], checkpoint=tmp_path / "checkpoint", interrupt_at=12)
    weights, best, seen, _ = climb([8, 20], checkpoint=tmp_path / "checkpoint")
    assert min(seen) == 16
    assert best.best_step.tolist() == [8, 20]
    assert_close(weights, climb([8, 20])[0], rtol=0, atol=0)


def test_a_network_that_was_validated_through_its_kernels_answers_with_its_best_weights():
    model = MLP(2, 16, 1)
    x = torch.randn(8, 2, generator=torch.Generator().manual_seed(0))
    answers = {}

    def validate(step):
        answers[step] = model(x)
        return -step

    hooks = [KeepBest(model, validate, every=4)]
    fit(model, lambda step, generator: model(x).sum(), Schedule(steps=12), seed=0, label="mlp", hooks=hooks)
    with torch.no_grad():
        assert_close(model(x), answers[4], rtol=0, atol=0)
    assert not torch.allclose(answers[4], answers[12])
