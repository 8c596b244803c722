"""Training that keeps the background's score independent of its jet mass."""

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.training.training_set import TrainingSet

MASS_BINS = 48  # of equal numbers of jets, so that they are narrow under a signal's peak
CORRELATED_JETS = 256  # of the background at a time; the penalty costs their number squared


class MassDecorrelation:
    """The loss is told what the mass says, so that the network gains nothing by it, and a penalty removes the rest.

    The penalty alone leaves tight cuts sculpted, or at a weight that cures them, can stop all learning.
    """

    def __init__(self, jets: TrainingSet, device: torch.device) -> None:
        labels, facts = jets.typical
        edges = np.quantile(facts.mass_gev, np.arange(1, MASS_BINS) / MASS_BINS).astype(np.float32)
        counts = np.ones((MASS_BINS, len(jets.classes)))  # so that no mass rules a class out
        for label in range(len(jets.classes)):
            own = facts[labels == label]
            weights = own.weight / np.abs(own.weight).mean()
            counts[:, label] += np.bincount(edges.searchsorted(own.mass_gev), weights, MASS_BINS).clip(min=0)
        self.background = jets.background
        self._edges_gev = torch.tensor(edges, device=device)
        self._log_spectra = torch.tensor(np.log(counts / counts.sum(0)), dtype=torch.float32, device=device)

    def mass_logits(self, mass_gev: Tensor) -> Tensor:
        """(jets, classes): the logits that the mass alone gives, to be added to the network's in the loss."""
        return self._log_spectra[torch.bucketize(mass_gev, self._edges_gev)]

    def background_rows(self, labels: Tensor) -> Tensor:
        """The first background jets of a balanced batch. Their number is fixed, as a CUDA graph needs."""
        jets = max(1, min(CORRELATED_JETS, len(labels) // self._log_spectra.shape[1]))
        return (labels != self.background).byte().argsort(stable=True)[:jets]

    def penalty(self, logits: Tensor, mass_gev: Tensor) -> Tensor:
        """(copies,): the correlation of background jets' mass with each signal's score, averaged over signals."""
        log_odds = (logits - logits[..., self.background, None]).mT
        signals = torch.cat([log_odds[:, : self.background], log_odds[:, self.background + 1 :]], 1)
        return distance_correlation(signals.sigmoid(), mass_gev).mean(1)


def distance_correlation(x: Tensor, y: Tensor) -> Tensor:
    """The square of Székely's, of x (..., n) with y (n,): 0 only if they are independent, and at most 1.

    With A and B the doubly centred matrices of |xᵢ − xⱼ| and |yᵢ − yⱼ|, it is ⟨AB⟩ / √(⟨A²⟩⟨B²⟩). As a penalty
    it is DisCo (Kasieczka and Shih 2020). Centring is a projection, so ⟨AB⟩ needs only B centred, and ⟨A²⟩
    follows from A's row means. That spares the backward pass a second large matrix.
    """
    x_distances = (x[..., None] - x[..., None, :]).abs()
    y_distances = (y[:, None] - y).abs()
    y_centred = y_distances - y_distances.mean(0) - y_distances.mean(1, keepdim=True) + y_distances.mean()
    covariance = x_distances.flatten(-2) @ y_centred.flatten() / y_centred.numel()
    row_means = x_distances.mean(-1)
    x_variance = 2 * x.var(-1, correction=0) - 2 * row_means.square().mean(-1) + row_means.mean(-1).square()
    variances = x_variance * y_centred.square().mean()
    return covariance / variances.clamp_min(torch.finfo(x.dtype).eps ** 2).sqrt()
