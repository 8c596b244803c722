"""Trainers for distributed training, whose processes must be able to import them."""

import os

import psutil
import torch
from torch import nn

from gyrotrack.core.settings import Schedule
from gyrotrack.geometry import ManifoldLinear, RiemannianAdam, Space
from gyrotrack.training import loop
from gyrotrack.training.hooks import Hook, KeepBest
from gyrotrack.training.loop import fit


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


def of_every_rank(tensor):
    gathered = [torch.empty_like(tensor) for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather(gathered, tensor)
    return gathered


def train(folder, steps, device, progress, deadly_step=None):
    """Returns the last weights, and of every rank how often it took each step and its weights at the second."""
    model, optimizer = learner()
    loop.CHECKPOINT_SECONDS = 0
    taken = torch.zeros(steps)
    weights = []

    def loss(step, generator):
        if step == deadly_step:
            os.kill(os.getpid(), 9)
        taken[step] += 1
        weights.append(flat(model))
        return loss_of(model, step)

    options = {"optimizer": optimizer, "checkpoint": folder / "checkpoint", "progress": progress}
    fit(model, loss, Flat(steps=steps), seed=0, label="toy", **options)
    return flat(model), of_every_rank(taken), of_every_rank(weights[1])


class Counter(Hook):
    """Tells every rank's loss how many steps are done."""

    def __init__(self):
        self.done = torch.tensor(0)

    def shared_state(self):
        return {"done": self.done}

    def after_step(self, step, loss):
        self.done.fill_(step)
        return False


def train_with_hooks():
    """Validation is best after 4 steps. Returns those weights, and every rank's weights, best step and counts."""
    model, optimizer = learner()
    validated = {}
    counts = []

    def validate(step):
        validated[step] = flat(model)
        return -abs(step - 4)

    def loss(step, generator):
        counts.append(int(counter.done))
        return loss_of(model, step)

    counter = Counter()
    best = KeepBest(model, validate, every=3, patience=1)
    fit(model, loss, Flat(steps=100), seed=0, label="toy", optimizer=optimizer, hooks=[counter, best])
    return validated.get(4), *map(of_every_rank, (flat(model), best.best_step, torch.tensor(counts)))


def train_every_way(folder, device, progress):
    """Several trainings in one set of processes, which are slow to start."""
    sockets = psutil.Process().net_connections()
    return {
        "even": train(folder / "even", 20, device, progress),
        "odd": train(folder / "odd", 7, device, progress),
        "hooks": train_with_hooks(),
        "listening": [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN],
    }


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()
