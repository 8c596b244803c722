"""Trainers for a team of processes, which must be able to import them."""

import os
from contextlib import suppress

import torch
from torch import nn

from gyrotrack.geometry import ManifoldLinear, RiemannianAdam, Space
from gyrotrack.training import distributed, loop
from gyrotrack.training.loop import Schedule, fit


class Flat(Schedule, frozen=True):
    def rate(self, step):
        return 0.02


def learner():
    torch.manual_seed(0)
    model = nn.ModuleDict(
        {"curved": ManifoldLinear(Space(-1.0, learnable=True), 3, 2), "idle": nn.Linear(1, 1)}
    )
    return model, RiemannianAdam(model)


def loss_of(model, step):
    points = 0.2 * torch.randn(8, 3, generator=torch.Generator().manual_seed(step))
    return (model["curved"](points) - 0.1).square().sum()


def train(folder, steps, device, progress, deadly_step=None):
    """Returns the weights of every process, and the addresses at which this one listens."""
    model, optimizer = learner()
    loop.CHECKPOINT_SECONDS = 0

    def loss(step, generator):
        if step == deadly_step:
            os.kill(os.getpid(), 9)
        return loss_of(model, step)

    options = {"optimizer": optimizer, "checkpoint": folder / "checkpoint", "progress": progress}
    fit(model, loss, Flat(steps=steps), seed=0, label="toy", **options)
    listening = []
    with suppress(ImportError):
        import psutil

        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    return distributed.fabric_for(torch.device(device)).all_gather(flat(model)), listening


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()
