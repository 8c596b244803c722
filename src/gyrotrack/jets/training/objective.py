"""What a tagger's training minimises, on a batch and on the validation jets."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.analysis.metrics import balanced_shares
from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.runner import NetworkRunner
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.training.decorrelation import CORRELATED_JETS, MassDecorrelation
from gyrotrack.jets.training.sample import VALIDATION
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer
from gyrotrack.jets.training.training_set import TrainingSet

MONITORED_JETS = 12_000  # validation jets that are followed in training: as many as 2% of its time allows
JETS_AT_ONCE = 2048  # of those; bounds the memory of a network that runs in plain torch
# A jet of negative weight lowers the loss without bound as its score goes to 0, so it counts only down to 1/1000.
MAX_NEGATIVE_LOSS = float(np.log(1000))


class TaggerObjective:
    """The weighted cross-entropy with all classes weighing the same, and the penalty of a decorrelation.

    Steps and seeds are chosen by the same loss that is trained. By accuracy, the choice would fall on whichever
    sculpts the mass most.
    """

    def __init__(self, runner: NetworkRunner, jets: TrainingSet, schedule: TaggerSchedule) -> None:
        device = runner.network.device
        self._runner = runner
        self._penalty_weight = schedule.decorrelation
        self._decorrelation = MassDecorrelation(jets, device) if schedule.decorrelate else None

        rows = jets.spaced_rows(VALIDATION, MONITORED_JETS // len(jets.classes))
        labels = jets.labels(VALIDATION)[rows]
        facts = jets.facts(VALIDATION, rows)
        self.monitored = _read_rows(jets, rows, device)
        self._labels = torch.tensor(labels, device=device)
        self._shares = torch.tensor(balanced_shares(labels, facts.weight), dtype=torch.float32, device=device)
        self._mass_gev = torch.tensor(facts.mass_gev, device=device)
        groups = _background_groups(np.flatnonzero(labels == jets.background), facts.weight)
        self._background_groups = [torch.tensor(group, device=device) for group in groups]

    def on_batch(self, buffer: ShuffleBuffer) -> Tensor:
        """(copies,): the loss of the batch that `buffer` drew last."""
        logits, order = self._runner.on_chosen(buffer.jets, buffer.rows)
        weights = buffer.loss_weights
        if self._decorrelation is None:
            return _mean_loss(logits, buffer.labels[order], weights if weights is None else weights[order])
        logits = logits[:, order.argsort()]
        mass_gev = buffer.mass_gev[buffer.rows]
        rows = self._decorrelation.background_rows(buffer.labels)
        penalty = self._decorrelation.penalty(logits[:, rows], mass_gev[rows])
        loss = _mean_loss(logits + self._decorrelation.mass_logits(mass_gev), buffer.labels, weights)
        return loss + self._penalty_weight * penalty

    def on_validation(self) -> Tensor:
        """(copies,): the loss of the `monitored` jets."""
        pieces = []
        for rows in torch.arange(len(self._labels), device=self._labels.device).split(JETS_AT_ONCE):
            logits, order = self._runner.on_chosen(self.monitored, rows)
            pieces.append(logits[:, order.argsort()])
        logits = torch.cat(pieces, 1)
        weights = len(self._shares) * self._shares
        if self._decorrelation is None:
            return _mean_loss(logits, self._labels, weights)
        penalties = [
            self._decorrelation.penalty(logits[:, rows], self._mass_gev[rows])
            for rows in self._background_groups
        ]
        loss = _mean_loss(logits + self._decorrelation.mass_logits(self._mass_gev), self._labels, weights)
        return loss + self._penalty_weight * torch.stack(penalties).mean(0)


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


def _mean_loss(logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    """(copies,), from `logits` (copies, jets, classes), and `labels` and `weights` (jets,) whose mean is near 1."""
    losses = torch.nn.functional.cross_entropy(logits.mT, labels.expand(len(logits), -1), reduction="none")
    if weights is not None:
        losses = weights * losses.where(weights >= 0, losses.clamp_max(MAX_NEGATIVE_LOSS))
    return losses.mean(1)
