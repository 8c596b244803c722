"""One training of one model for the comparison of taggers, kept on disk so that a long comparison resumes."""

import json
import time
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.jets_peer_models import PEERS
from gyrotrack.core.atomic import atomic
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.training.sample import TEST, TRAINING, VALIDATION
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.jets.training.stack import TrainingRun, stack_scores, train_stack
from gyrotrack.jets.training.training_set import TrainingSet
from gyrotrack.training.hooks import Hook
from gyrotrack.training.loop import Schedule, fit

CLASSES = ["QCD", "H4q", "Tbqq"]
CURVE_POINTS, CURVE_JETS = 6, 1500  # the latter of each class and part, for each point of a learning curve
PEER_BATCH = 128
CPU = torch.device("cpu")


def steps_for(sample, classes, epochs, batch):
    return epochs * sum(sample.sizes[name][TRAINING] for name in classes) // batch


def scored(predict, sample, classes, part, jets):
    """Scores (copies, jets, classes) and labels of each class's first `jets`. `predict` takes clouds."""
    with torch.no_grad():
        scores = [predict(sample.read(name, part, 0, jets)) for name in classes]
    return torch.cat(scores, 1).numpy(), np.arange(len(classes)).repeat(jets)


class Curves(Hook):
    """Takes each copy's losses at `points` even steps of the training."""

    def __init__(self, predict, sample, classes, steps, points):
        self.score = partial(scored, predict, sample, classes)
        self.marks = np.linspace(0, steps, points + 1).round()
        self.losses = {TRAINING: [], VALIDATION: []}

    def after_step(self, step, loss):
        for part, losses in self.losses.items() if step in self.marks else ():
            scores, labels = self.score(part, CURVE_JETS)
            losses.append((-np.log(scores[:, np.arange(len(labels)), labels]).mean(1)).tolist())
        return False


def our_scores(runner, jets):
    """(copies, jets, classes)."""
    return torch.from_numpy(stack_scores(runner, jets))


def keep(folder, name, first_seed, curves, sample, classes, about):
    """A file of test scores and one of figures for each copy."""
    scores, _ = curves.score(TEST, min(sample.sizes[each][TEST] for each in classes))
    for copy, own in enumerate(scores):
        losses = {part: [point[copy] for point in points] for part, points in curves.losses.items()}
        np.save(folder / f"{name}-{first_seed + copy}.npy", own)
        with atomic(folder / f"{name}-{first_seed + copy}.json") as draft:
            draft.write_text(json.dumps({"name": name, "classes": classes, **about, **losses}))


def peer_scores(model, clouds):
    """In batches of like sizes with no more padding than they need: a peer's fastest way."""
    model.eval()
    order, parts = clouds.counts.argsort(), []
    for rows in order.split(PEER_BATCH):
        slots = max(int(clouds.counts[rows].max()), 8)  # ParticleNet asks for 7 neighbours
        parts.append(model(PaddedJets(clouds.features[rows, :slots], clouds.counts[rows])))
    model.train()
    return torch.cat(parts)[order.argsort()].softmax(1)[None]


def train_peer(folder, name, seed, sample, epochs):
    """With gyrotrack's own loop and batches, compiled and in bfloat16, which halves the time."""
    torch.manual_seed(seed)
    model, start = PEERS[name](sample.inputs, len(CLASSES)), time.process_time()
    steps = steps_for(sample, CLASSES, epochs, PEER_BATCH)
    schedule = Schedule(steps=steps, batch=PEER_BATCH, learning_rate=model.learning_rate, weight_decay=0.01)
    buffer, compiled = (
        ShuffleBuffer(TrainingSet(sample, CLASSES), PEER_BATCH, seed, CPU),
        torch.compile(model),
    )

    def loss(step, generator):
        with torch.autocast("cpu"):
            logits = compiled(buffer.jets[buffer.rows])
        return torch.nn.functional.cross_entropy(logits, buffer.labels)

    curves = Curves(partial(peer_scores, model), sample, CLASSES, steps, CURVE_POINTS)
    fit(model, loss, schedule, seed=seed, label=name, hooks=[curves], draw=buffer.draw)
    about = {"parameters": sum(p.numel() for p in model.parameters()), "seconds": time.process_time() - start}
    keep(folder, name, seed, curves, sample, CLASSES, about)


def train_ours(folder, name, settings, sample, classes, epochs):
    """All seeds as one stack. `settings` give the batch and the rate."""
    steps = steps_for(sample, classes, epochs, settings.schedule.batch)
    settings, start = replace(settings, schedule=replace(settings.schedule, steps=steps)), time.process_time()
    model = build_network(settings.architecture, sample.inputs, len(classes), range(settings.seeds))
    runner = fuse(model)
    curves = Curves(partial(our_scores, runner), sample, classes, steps, CURVE_POINTS)
    train_stack(runner, TrainingSet(sample, classes), settings.schedule, TrainingRun(), [curves])
    about = {"parameters": model.size, "seconds": (time.process_time() - start) / settings.seeds}
    about["curvatures"] = [space.curvature.mean().item() for space in model.spaces if not space.flat]
    keep(folder, name, 0, curves, sample, classes, about)
