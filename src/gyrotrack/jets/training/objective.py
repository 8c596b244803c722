"""What a tagger's training minimises, on a batch and on the validation jets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.features import PaddedJets
from gyrotrack.jets.networks.fused.model import fuse
from gyrotrack.jets.networks.network import TaggerNetwork
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.training.decorrelation import CORRELATED_JETS, MassDecorrelation
from gyrotrack.jets.training.sample import VALIDATION, JetSample
from gyrotrack.jets.training.shuffle_buffer import ShuffleBuffer

MONITORED_JETS = 12_000  # validation jets that are followed in training; they tell steps apart to about 0.001
JETS_AT_ONCE = 2048  # of those; bounds the memory of a network that runs in plain torch


class TaggerObjective:
    """The cross-entropy with all classes weighing the same, and the penalty of a decorrelation.

    Steps and seeds are chosen by the same loss that is trained. By accuracy, the choice would fall on whichever
    sculpts the mass most.
    """

    def __init__(
        self,
        network: TaggerNetwork,
        sample: JetSample,
        classes: Sequence[str],
        background: int,
        schedule: TaggerSchedule,
    ) -> None:
        device = next(network.parameters()).device
        self._forward = fuse(network).on_chosen
        self._penalty_weight = schedule.decorrelation
        self._decorrelation = None
        if schedule.decorrelate:
            self._decorrelation = MassDecorrelation(sample, classes, background, device)

        rows = {
            name: sample.spaced_rows(name, VALIDATION, MONITORED_JETS // len(classes)) for name in classes
        }
        jets = [piece for name in classes for piece in _read_rows(sample, name, rows[name])]
        masses = [sample.facts(name, VALIDATION).mass_gev[rows[name]] for name in classes]
        sizes = torch.tensor([len(rows[name]) for name in classes], device=device)
        self.monitored = PaddedJets(
            torch.cat([piece.features for piece in jets]).to(device),
            torch.cat([piece.counts for piece in jets]).to(device),
        )
        self._labels = torch.repeat_interleave(sizes)
        self._shares = 1 / (len(classes) * sizes[self._labels])
        self._mass_gev = torch.tensor(np.concatenate(masses), device=device)

    def on_batch(self, buffer: ShuffleBuffer) -> Tensor:
        """(copies,): the loss of the batch that `buffer` drew last."""
        logits, order = self._forward(buffer.jets, buffer.rows)
        if self._decorrelation is None:
            return _cross_entropy(logits, buffer.labels[order]).mean(1)
        logits = logits[:, order.argsort()]
        mass_gev = buffer.mass_gev[buffer.rows]
        rows = self._decorrelation.background_rows(buffer.labels)
        penalty = self._decorrelation.penalty(logits[:, rows], mass_gev[rows])
        losses = _cross_entropy(logits + self._decorrelation.mass_logits(mass_gev), buffer.labels)
        return losses.mean(1) + self._penalty_weight * penalty

    def on_validation(self) -> Tensor:
        """(copies,): the loss of the `monitored` jets."""
        pieces = []
        for rows in torch.arange(len(self._labels), device=self._labels.device).split(JETS_AT_ONCE):
            logits, order = self._forward(self.monitored, rows)
            pieces.append(logits[:, order.argsort()])
        logits = torch.cat(pieces, 1)
        if self._decorrelation is None:
            return _cross_entropy(logits, self._labels) @ self._shares

        background = (self._labels == self._decorrelation.background).nonzero()[:, 0]
        groups = background.tensor_split(max(1, len(background) // CORRELATED_JETS))
        penalties = [self._decorrelation.penalty(logits[:, rows], self._mass_gev[rows]) for rows in groups]
        losses = _cross_entropy(logits + self._decorrelation.mass_logits(self._mass_gev), self._labels)
        return losses @ self._shares + self._penalty_weight * torch.stack(penalties).mean(0)


def _read_rows(sample: JetSample, name: str, rows: np.ndarray) -> list[PaddedJets]:
    """The validation jets `rows` of one class, without holding the others in memory."""
    pieces = []
    start = 0
    for jets in sample.batches([name], VALIDATION):
        own = rows[(start <= rows) & (rows < start + len(jets))]
        pieces.append(jets[torch.from_numpy(own - start)])
        start += len(jets)
    return pieces


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """(copies, jets, classes) and (jets,) → (copies, jets)."""
    return torch.nn.functional.cross_entropy(logits.mT, labels.expand(len(logits), -1), reduction="none")
