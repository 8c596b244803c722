"""Whether curvature helps where it should help most: in the smallest models, on few jets, and on tree-like jets.

Each row trains the flat PM-MLP, the hyperbolic one, and the hyperbolic one with its curvature held at −1.2, on the
same jets and batches. Gaps are in test accuracy, over the seeds that have learned.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.geometry import gromov_delta
from gyrotrack.io.jets import jet_sources
from gyrotrack.jets import TaggerSettings
from gyrotrack.jets.analysis.metrics import jet_influence
from gyrotrack.jets.features import FROM_MOMENTA
from gyrotrack.jets.scan.comparison import FALSE_ALARM, SeedResults, gap_and_margin, live_seeds
from gyrotrack.jets.settings import Split
from gyrotrack.jets.training.gathering import LabelledFiles, gather_sample
from gyrotrack.jets.training.sample import TEST
from gyrotrack.jets.training.seeds import train_seeds
from gyrotrack.jets.training.stack import TrainingRun
from gyrotrack.jets.training.training_set import TrainingSet

CLASSES = ["QCD", "H4q"]  # the signal that the paper finds the gain for
DIMENSIONS = (2, 4)
STEPS = {100: 300, 1000: 600, 8000: 1500}  # by the training jets of each class
BATCH = 256
HELD_OUT = 0.2
GAPS = 2 * len(DIMENSIONS) * len(STEPS) * 3  # in the table; the margins allow for all of them (Bonferroni)
HEADER = [
    "Jets of each class",
    "d",
    "R",
    "Final κ",
    "Dead seeds",
    *(f"{model} − R, {jets}" for jets in ("all jets", "low δ", "high δ") for model in ("H", "fixed H")),
]


def rows(file):
    for training_jets, steps in STEPS.items():
        settings = TaggerSettings.choose(steps=steps)
        settings = replace(settings, schedule=replace(settings.schedule, batch=BATCH))
        split = Split(held_out=HELD_OUT, max_training=training_jets)
        with TemporaryDirectory() as scratch:
            files = LabelledFiles(jet_sources(file))
            jets = TrainingSet(
                gather_sample(files, CLASSES, settings.inputs, split, Path(scratch, "jets")), CLASSES
            )
            groups = _by_delta(jets)
            for dimension in DIMENSIONS:
                yield f"{training_jets:,}", str(dimension), *_compared(jets, settings, dimension, groups)


def _by_delta(jets):
    """Masks of the test jets: all, and each class's thirds of the lowest and the highest 2δ / diameter."""
    kinematic = [place for place, name in enumerate(jets.sample.inputs.features) if name in FROM_MOMENTA]
    measured = [gromov_delta(batch.features[..., kinematic], batch.counts) for _, batch in jets.batches(TEST)]
    relative = torch.cat([2 * delta / diameter.clamp_min(1e-9) for delta, diameter in measured]).numpy()
    labels = jets.labels(TEST)
    low, high = np.array([np.quantile(relative[labels == label], [1 / 3, 2 / 3]) for label in (0, 1)])[
        labels
    ].T
    return np.ones(len(labels), bool), relative < low, relative > high


def _compared(jets, settings, dimension, groups):
    curved = settings.on(f"H{dimension}")
    fixed = replace(curved, architecture=replace(curved.architecture, learn_curvature=False))
    models = [settings.on(f"R{dimension}"), curved, fixed]
    flat, *others = trained = [train_seeds(jets, each, torch.device("cpu"), TrainingRun()) for each in models]
    labels = jets.labels(TEST)
    yield f"{_results(flat, labels, groups[0]).test.mean():.3f}"
    yield f"{others[0].network.spaces[0].curvature.median().item():.2f}"
    yield ", ".join(str(np.sum(~live_seeds(each.validation_accuracy))) for each in trained)
    for group, other in product(groups, others):
        gap, margin = gap_and_margin(
            _results(other, labels, group), _results(flat, labels, group), FALSE_ALARM / GAPS
        )
        yield f"{gap:+.3f} ± {margin:.3f}"


def _results(trained, labels, group):
    live = live_seeds(trained.validation_accuracy)
    correct = trained.test_correct[live][:, group]
    labels = labels[group]
    accuracy = np.mean([correct[:, labels == label].mean(1) for label in (0, 1)], 0)
    influence = jet_influence(correct.mean(0), labels, np.ones(len(labels)))
    return SeedResults(trained.validation_accuracy[live], accuracy, influence)
