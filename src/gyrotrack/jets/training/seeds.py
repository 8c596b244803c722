"""From a sample to a tagger: the best seed on validation jets, measured on test jets."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
import torch

from gyrotrack.core.digests import package_version
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets.analysis.metrics import (
    Figures,
    balanced_shares,
    chance_auc_error,
    effective_jets,
    is_correct,
    score_jets,
)
from gyrotrack.jets.analysis.regression import score_targets
from gyrotrack.jets.analysis.training_jets import MAX_NAMED_SOURCES
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.ranges import measure_ranges
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.tagger import Tagger, TaggerCard
from gyrotrack.jets.training.fine_tuning import start_from
from gyrotrack.jets.training.sample import TEST, TRAINING, VALIDATION
from gyrotrack.jets.training.stack import TrainingRun, stack_scores, train_stack
from gyrotrack.jets.training.training_set import TrainingSet

PT_QUANTILES = (0.001, 0.999)  # the range of jet pT that a tagger is said to know
# An AUC must pass 0.5 by this many of chance's standard deviations, which one in 700 does by luck.
CHANCE_DEVIATIONS = 3
MIN_AUC_GAIN = 0.02  # and by this much, however many jets there are: less is of no use for a cut
MAX_AUC_GAIN = 0.15  # but by no more: a few dozen test jets could otherwise pass no tagger


@dataclass(frozen=True)
class TrainedSeeds:
    """A trained stack, and the `tagger` of its `best` copy. Accuracies have all classes weighing the same."""

    network: TaggerNetwork
    tagger: Tagger
    best: int
    validation_accuracy: np.ndarray  # (copies,)
    test_accuracy: np.ndarray  # (copies,)
    test_correct: np.ndarray  # (copies, jets)
    test_scores: np.ndarray  # (jets, classes), the best copy's
    is_useful: bool  # whether it tells any classes apart better than chance


def least_useful_auc(labels: np.ndarray, weights: np.ndarray) -> float:
    """The AUC on these jets below which scores are no better than chance."""
    sizes = [effective_jets(weights[labels == label]) for label in range(labels.max() + 1)]
    deviation = np.mean([chance_auc_error(*pair) for pair in combinations(sizes, 2)])
    return 0.5 + float(np.clip(CHANCE_DEVIATIONS * deviation, MIN_AUC_GAIN, MAX_AUC_GAIN))


def train_seeds(
    jets: TrainingSet,
    settings: TaggerSettings,
    device: torch.device,
    run: TrainingRun,
    parent: Tagger | None = None,
) -> TrainedSeeds:
    """Copy i of the stack starts from the seed `run.seed` + i, and then takes what it can of `parent`'s weights."""
    classes = jets.scored_classes
    targets = jets.targets
    if parent is not None:  # its outputs are in its own units
        targets.update({name: own for name, own in parent.card.targets.items() if name in targets})
    _check_settings(jets, settings)
    inputs = jets.sample.inputs
    test_labels = jets.labels(TEST)
    test_weights = jets.weights(TEST)
    seeds = range(run.seed, run.seed + settings.seeds)
    network = build_network(settings.architecture, inputs, len(classes) + 2 * len(targets), seeds).to(device)
    if parent is not None:
        start_from(network, parent, classes, inputs, list(targets))
    runner = fuse(network)
    history = train_stack(runner, jets, settings.schedule, run, is_pretrained=parent is not None)

    best = int(history.best_loss.argmin())
    validation_accuracy, _, _ = _apply(runner, best, jets, VALIDATION)
    test_accuracy, test_correct, test_scores = _apply(runner, best, jets, TEST)
    background = classes[jets.background] if classes else None
    figures: Figures = {"jets": len(test_labels)}
    if classes:
        scores = test_scores[:, : len(classes)]
        figures = score_jets(scores, test_labels, classes, background=background, weights=test_weights)
    if targets:
        truth = jets.facts(TEST, np.arange(len(test_labels))).targets
        figures |= score_targets(list(targets), test_scores[:, len(classes) :], truth, test_weights)
    record: dict[str, Any] = {
        "gyrotrack": package_version(),
        "sources": jets.sample.sources[:MAX_NAMED_SOURCES],
        "jets": {name: jets.sample.sizes[name] for name in jets.classes},
        "background": background,
        "truth": msgspec.to_builtins(jets.sample.truth),
        "auc_of_spectra": jets.spectrum_aucs,
        "started_from": None if parent is None else parent.origin,
        "schedule": msgspec.to_builtins(settings.schedule),
        "steps_taken": history.steps,
        "first_seed": run.seed,
        "chosen_seed": seeds[best],
        "chosen_step": int(history.best_step[best]),
        "best_step_by_seed": history.best_step.tolist(),
        "validation_loss_by_seed": history.best_loss.round(5).tolist(),
        "validation_accuracy_by_seed": validation_accuracy.round(5).tolist() if classes else [],
        "test": figures,
        "curves": history.curves.of_copy(best, int(history.best_step[best])),
    }
    if (bit_operations := network.bit_operations()) is not None:
        record["bit_operations"] = int(bit_operations[best].item())
    tagger = Tagger(_card(jets, settings, record), network.weights(best), _seen_jets(jets, parent))
    is_useful = not classes or record["test"]["auc"] >= least_useful_auc(test_labels, test_weights)
    return TrainedSeeds(
        network, tagger, best, validation_accuracy, test_accuracy, test_correct, test_scores, is_useful
    )


def _check_settings(jets: TrainingSet, settings: TaggerSettings) -> None:
    if jets.targets and settings.architecture.jet_geometry:
        raise GyrotrackError(
            "a network with a jet geometry gives distances to its classes, and no other numbers; "
            "for a target, set the jet geometry to none"
        )
    if not jets.scored_classes and (settings.schedule.decorrelate or jets.sample.truth.reweight):
        raise GyrotrackError("decorrelation and reweighting compare classes, so name some beside the target")


def _apply(
    runner: NetworkRunner, best: int, jets: TrainingSet, part: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On one part: each copy's accuracy, whether it gets each jet right (copies, jets), and the best's scores."""
    correct = []
    scores = []
    for label, batch in jets.batches(part):
        found = stack_scores(runner, batch, jets.targets)
        correct.append(is_correct(found[..., : len(jets.classes)], np.array(label)))
        scores.append(found[best].copy())
    all_correct = np.concatenate(correct, 1)
    shares = balanced_shares(jets.labels(part), jets.weights(part))
    return np.array([own @ shares for own in all_correct]), all_correct, np.concatenate(scores)


def _card(jets: TrainingSet, settings: TaggerSettings, record: dict[str, Any]) -> TaggerCard:
    labels, facts = jets.typical
    by_class = [facts.pt_gev[labels == label].astype(float) for label in range(len(jets.classes))]
    pt_ranges = np.array([np.quantile(pt_gev, PT_QUANTILES) for pt_gev in by_class])
    return TaggerCard(
        classes=tuple(jets.scored_classes),
        targets=jets.targets,
        inputs=jets.sample.inputs,
        architecture=settings.architecture,
        jet_pt_gev=(round(float(pt_ranges.min()), 3), round(float(pt_ranges.max()), 3)),
        ranges=measure_ranges(facts.figures, jets.sample.inputs),
        training=record,
    )


def _seen_jets(jets: TrainingSet, parent: Tagger | None) -> np.ndarray:
    """The sorted fingerprints of the training and validation jets, the parent's included."""
    seen = [
        jets.sample.facts(name, part).fingerprint for name in jets.classes for part in (TRAINING, VALIDATION)
    ]
    if parent is not None and parent.training_jets is not None:
        seen.append(parent.training_jets)
    ordered = np.sort(np.concatenate(seen))
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
