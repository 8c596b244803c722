"""From a sample to a tagger: the best seed on validation jets, measured on test jets."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np
import torch

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.jets.analysis.metrics import balanced_mean, chance_auc_error, is_correct, score_jets
from gyrotrack.jets.analysis.training_jets import MAX_NAMED_SOURCES
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.tagger import Tagger, TaggerCard
from gyrotrack.jets.training.sample import TEST, TRAINING, VALIDATION, JetSample
from gyrotrack.jets.training.stack import stack_scores, train_stack

PT_QUANTILES = (0.001, 0.999)  # the range of jet pT that a tagger is said to know
RANGE_JETS = 20_000  # of each class, from which the ranges are measured: 20 lie beyond each quantile
# A tagger must beat an AUC of 0.5 by this many of chance's standard deviations, which one in 700 does by luck.
CHANCE_DEVIATIONS = 3
MIN_AUC_GAIN = 0.02  # and by this much, however many test jets there are: less is of no use for a cut
MAX_AUC_GAIN = 0.15  # but by no more: a few dozen test jets could otherwise pass no tagger


@dataclass(frozen=True)
class TrainedSeeds:
    """A trained stack, and the `tagger` of its `best` copy."""

    network: TaggerNetwork
    tagger: Tagger
    best: int
    validation_accuracy: np.ndarray  # (copies,), with all classes weighing the same
    test_correct: np.ndarray  # (copies, jets)
    test_scores: np.ndarray  # (jets, classes), the best copy's
    test_labels: np.ndarray  # (jets,)

    @property
    def least_useful_auc(self) -> float:
        """The AUC on these test jets below which a tagger is no better than chance."""
        sizes = np.bincount(self.test_labels).tolist()
        deviation = np.mean([chance_auc_error(*pair) for pair in combinations(sizes, 2)])
        return 0.5 + float(np.clip(CHANCE_DEVIATIONS * deviation, MIN_AUC_GAIN, MAX_AUC_GAIN))

    @property
    def is_useful(self) -> bool:
        return self.tagger.card.training["test"]["auc"] >= self.least_useful_auc


def train_seeds(
    sample: JetSample,
    classes: Sequence[str],
    settings: TaggerSettings,
    *,
    background: int,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> TrainedSeeds:
    """Copy i of the stack starts from the seed `seed` + i."""
    seeds = range(seed, seed + settings.seeds)
    network = build_network(settings.architecture, sample.inputs, len(classes), seeds).to(device)
    kept = train_stack(
        network,
        sample,
        classes,
        settings.schedule,
        background=background,
        seed=seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    best = int(kept.loss.argmin())
    validation_correct, _ = _apply(network, best, sample, classes, VALIDATION)
    validation_accuracy = balanced_mean(validation_correct, sample.labels(classes, VALIDATION))
    test_correct, test_scores = _apply(network, best, sample, classes, TEST)
    test_labels = sample.labels(classes, TEST)
    record = {
        "gyrotrack": version("gyrotrack"),
        "sources": sample.sources[:MAX_NAMED_SOURCES],
        "jets": {name: sample.sizes[name] for name in classes},
        "background": classes[background],
        "schedule": msgspec.to_builtins(settings.schedule),
        "first_seed": seed,
        "chosen_seed": seeds[best],
        "chosen_step": int(kept.step[best]),
        "best_step_by_seed": kept.step.tolist(),
        "validation_loss_by_seed": kept.loss.round(5).tolist(),
        "validation_accuracy_by_seed": validation_accuracy.round(5).tolist(),
        "test": score_jets(test_scores, test_labels, classes, background=classes[background]),
    }
    card = _card(sample, classes, settings, record)
    tagger = Tagger(card, network.weights(best))
    return TrainedSeeds(network, tagger, best, validation_accuracy, test_correct, test_scores, test_labels)


def _apply(
    network: TaggerNetwork, best: int, sample: JetSample, classes: Sequence[str], part: str
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each copy gets each jet of a part right (copies, jets), and the `best` one's scores."""
    correct = []
    scores = []
    for label, name in enumerate(classes):
        for found in stack_scores(network, sample.batches([name], part)):
            correct.append(is_correct(found, np.array(label)))
            scores.append(found[best].copy())
    return np.concatenate(correct, 1), np.concatenate(scores)


def _card(sample: JetSample, classes: Sequence[str], settings: TaggerSettings, record: dict) -> TaggerCard:
    facts = [sample.facts(name, TRAINING)[sample.spaced_rows(name, TRAINING, RANGE_JETS)] for name in classes]
    pt_ranges = np.array([np.quantile(own.pt_gev.astype(float), PT_QUANTILES) for own in facts])
    return TaggerCard(
        classes=tuple(classes),
        inputs=sample.inputs,
        architecture=settings.architecture,
        jet_pt_gev=(round(float(pt_ranges.min()), 3), round(float(pt_ranges.max()), 3)),
        training=record,
    )


def _seen_jets(sample: JetSample, classes: Sequence[str]) -> np.ndarray:
    """The sorted fingerprints of the training and validation jets."""
    parts = [sample.facts(name, part).fingerprint for name in classes for part in (TRAINING, VALIDATION)]
    return np.sort(np.concatenate(parts))
