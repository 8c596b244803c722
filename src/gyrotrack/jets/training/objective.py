"""What a tagger's training minimises, on a batch and on the validation jets."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.analysis.metrics import balanced_shares
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.targets import split_outputs
from gyrotrack.jets.training.decorrelation import CORRELATED_JETS, MassDecorrelation
from gyrotrack.jets.training.sample import VALIDATION
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.jets.training.training_set import TrainingSet, scaled_targets
from gyrotrack.jets.trigger.budget import BitBudget

MONITORED_JETS = 12_000  # validation jets that are followed in training: as many as 2% of its time allows
JETS_AT_ONCE = 2048  # of those; bounds the memory of a network that runs in plain torch
# A jet of negative weight lowers the loss without bound as its score goes to 0, so it counts only down to 1/1000.
MAX_NEGATIVE_LOSS = float(np.log(1000))


class TaggerObjective:
    """The weighted cross-entropy with all classes weighing the same, the targets' loss, and a decorrelation's penalty.

    Steps and seeds are chosen by the same loss that is trained. By accuracy, the choice would fall on whichever
    sculpts the mass most.
    """

    def __init__(
        self,
        runner: NetworkRunner,
        jets: TrainingSet,
        schedule: TaggerSchedule,
        budget: BitBudget | None = None,
    ) -> None:
        device = runner.network.device
        self._runner = runner
        self._budget = budget
        self._regression_weight = schedule.regression if jets.scored_classes else 1.0
        self._penalty_weight = schedule.decorrelation
        self._decorrelation = MassDecorrelation(jets, device) if schedule.decorrelate else None

        rows = jets.spaced_rows(VALIDATION, MONITORED_JETS // len(jets.classes))
        labels = jets.labels(VALIDATION)[rows]
        facts = jets.facts(VALIDATION, rows)
        self.monitored = _read_rows(jets, rows, device)
        self._labels = torch.tensor(labels, device=device)
        self._shares = torch.tensor(balanced_shares(labels, facts.weight), dtype=torch.float32, device=device)
        self._targets = torch.tensor(scaled_targets(facts.targets, jets.targets), device=device)
        self._mass_gev = torch.tensor(facts.mass_gev, device=device)
        groups = _background_groups(np.flatnonzero(labels == jets.background), facts.weight)
        self._background_groups = [torch.tensor(group, device=device) for group in groups]

    def on_batch(self, buffer: ShuffleBuffer) -> Tensor:
        """(copies,): the loss of the batch that `buffer` drew last."""
        outputs, order = self._runner.on_chosen(buffer.jets, buffer.rows)
        rows = buffer.rows[order]
        labels = buffer.labels[order]
        weights = None if buffer.loss_weights is None else buffer.loss_weights[order]
        groups = []
        if self._decorrelation is not None:
            # The first background jets as they were drawn; as they are packed, they would be the largest.
            groups = [order.argsort()[self._decorrelation.background_rows(buffer.labels)]]
        loss = self._loss(outputs, labels, weights, buffer.mass_gev[rows], buffer.targets[rows], groups)
        return loss if self._budget is None else loss + self._budget.penalty()

    def on_validation(self) -> Tensor:
        """(copies,): the loss of the `monitored` jets."""
        pieces = []
        for rows in torch.arange(len(self._labels), device=self._labels.device).split(JETS_AT_ONCE):
            outputs, order = self._runner.on_chosen(self.monitored, rows)
            pieces.append(outputs[:, order.argsort()])
        weights = len(self._shares) * self._shares
        loss = self._loss(
            torch.cat(pieces, 1),
            self._labels,
            weights,
            self._mass_gev,
            self._targets,
            self._background_groups,
        )
        return loss if self._budget is None else loss + self._budget.excess()

    def _loss(
        self,
        outputs: Tensor,
        labels: Tensor,
        weights: Tensor | None,
        mass_gev: Tensor,
        targets: Tensor,
        background_groups: list[Tensor],
    ) -> Tensor:
        """(copies,), from the network's `outputs` (copies, jets, outputs), and a row for each jet in the others."""
        terms = []
        logits = outputs
        if targets.shape[1]:
            logits, values, log_errors = split_outputs(outputs, targets.shape[1])
            losses = _gaussian_losses(values, log_errors, targets)
            terms.append(self._regression_weight * _weighted_mean(losses, weights))
        if self._decorrelation is not None:
            penalties = [
                self._decorrelation.penalty(logits[:, rows], mass_gev[rows]) for rows in background_groups
            ]
            terms.append(self._penalty_weight * torch.stack(penalties).mean(0))
            logits = logits + self._decorrelation.mass_logits(mass_gev)
        if logits.shape[-1]:
            losses = torch.nn.functional.cross_entropy(
                logits.mT, labels.expand(len(logits), -1), reduction="none"
            )
            terms.append(_weighted_mean(losses, weights))
        return sum(terms[1:], terms[0])


def _read_rows(jets: TrainingSet, rows: np.ndarray, device: torch.device) -> PaddedJets:
    """The validation jets `rows`, without holding the others in memory."""
    pieces = []
    start = 0
    for _, batch in jets.batches(VALIDATION):
        own = rows[(start <= rows) & (rows < start + len(batch))]
        pieces.append(batch[torch.from_numpy(own - start)])
        start += len(batch)
    return PaddedJets(
        torch.cat([piece.features for piece in pieces]).to(device),
        torch.cat([piece.counts for piece in pieces]).to(device),
    )


def _background_groups(rows: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """`rows`, each as often as the size of its weight says, in groups as large as the penalty has in training."""
    cumulative = np.abs(weights[rows]).cumsum(dtype=float)
    drawn = rows[cumulative.searchsorted((np.arange(len(rows)) + 0.5) * cumulative[-1] / len(rows))]
    groups = max(1, len(drawn) // CORRELATED_JETS)
    return [drawn[first::groups] for first in range(groups)]


def _gaussian_losses(values: Tensor, log_errors: Tensor, targets: Tensor) -> Tensor:
    """(copies, jets): the negative log-likelihood, averaged over the targets. One that is missing adds nothing."""
    is_known = targets.isfinite()
    pulls = (values - targets.where(is_known, 0)) * (-log_errors).exp()
    return (0.5 * pulls.square() + log_errors).where(is_known, 0).mean(-1)


def _weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """(copies,), from `losses` (copies, jets) and `weights` (jets,) whose mean is near 1."""
    if weights is not None:
        losses = weights * losses.where(weights >= 0, losses.clamp_max(MAX_NEGATIVE_LOSS))
    return losses.mean(1)
