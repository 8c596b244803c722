import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gyrotrack import GyrotrackError
from gyrotrack.geometry import ManifoldLinear, RiemannianAdam, Space
from gyrotrack.training import loop
from gyrotrack.training.loop import Schedule, fit

SCHEDULE = Schedule(steps=40, batch=16, learning_rate=0.1, weight_decay=0)


def test_it_finds_a_linear_map():
    model = nn.Linear(2, 1)

    def loss(step, generator):
        x = torch.randn(64, 2, generator=generator)
        return (model(x)[:, 0] - (x[:, 0] - 2 * x[:, 1])).square().mean()

    fit(model, loss, Schedule(steps=200, learning_rate=0.1, weight_decay=0), seed=0, label="line")
    assert model.weight[0].tolist() == pytest.approx([1, -2], abs=0.01)


@pytest.mark.parametrize("riemannian", [False, True])
def test_an_interrupted_run_resumes_and_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, riemannian):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def run(checkpoint, stop_at=None):
        torch.manual_seed(0)
        model, steps = ManifoldLinear(Space(-1.0), 3, 2), []

        def loss(step, generator):
            if step == stop_at:
                raise KeyboardInterrupt
            steps.append(step)
            return (model(0.2 * torch.randn(8, 3, generator=generator)) - 0.1).square().sum()

        optimizer = RiemannianAdam(model) if riemannian else None
        fit(
            model, loss, Schedule(steps=12), seed=1, label="layer", checkpoint=checkpoint, optimizer=optimizer
        )
        return model.state_dict(), steps

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "state", stop_at=7)
    resumed, steps = run(tmp_path / "state")
    assert steps == [7, 8, 9, 10, 11]
    assert_close(resumed, run(None)[0], rtol=0, atol=0)


def test_stacked_copies_learn_as_they_would_alone_even_beside_a_wild_one():
    def run(scales):
        model = nn.ParameterList([torch.ones(len(scales), 3)])
        weights = torch.tensor(scales)

        def loss(step, generator):
            return weights * (model[0] - torch.randn(3, generator=generator)).square().sum(1)

        fit(model, loss, SCHEDULE, seed=0, label="stack")
        return model[0].detach()

    together = run([0.1, 1e6, torch.nan])
    assert_close(together[:2], torch.cat([run([0.1]), run([1e6])]))


def test_a_loss_that_is_not_finite_is_an_error():
    model = nn.Linear(1, 1)
    with pytest.raises(GyrotrackError, match="broken: the loss is nan"):
        fit(model, lambda step, generator: model.weight.sum() * torch.nan, SCHEDULE, seed=0, label="broken")
