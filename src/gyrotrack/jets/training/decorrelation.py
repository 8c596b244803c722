"""Training that keeps the background's score independent of its jet mass."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gyrotrack.jets.analysis.metrics import background_of
from gyrotrack.jets.training.sample import TRAINING, Sample

MASS_BINS, MASS_JETS = 48, 20_000  # the classes' spectra come from this many training jets of each
CORRELATED_JETS = 256  # of a batch's background; the penalty costs their number squared


class MassDecorrelation:
    """The loss is told what the mass says, so that the network gains nothing by it, and a penalty removes the rest.

    The penalty alone leaves tight cuts sculpted, or at a weight that cures them, can stop all learning.
    """

    def __init__(self, sample: Sample, classes: Sequence[str], device: torch.device) -> None:
        sizes = {name: min(MASS_JETS, sample.sizes[name][TRAINING]) for name in classes}
        masses = [sample.records(name, TRAINING, 0, size)["mass_gev"].copy() for name, size in sizes.items()]
        edges = np.quantile(np.concatenate(masses), np.arange(1, MASS_BINS) / MASS_BINS).astype(np.float32)
        counts = 1 + np.stack([np.bincount(edges.searchsorted(m), minlength=MASS_BINS) for m in masses], 1)
        self.edges, self.background = torch.tensor(edges, device=device), background_of(classes)
        self.log_spectra = torch.tensor(np.log(counts / counts.sum(0)), dtype=torch.float32, device=device)

    def hint(self, mass_gev: Tensor) -> Tensor:
        """(jets, classes): the logits that the mass alone gives, to be added to the network's in training."""
        return self.log_spectra[torch.bucketize(mass_gev, self.edges)]

    def penalty(self, logits: Tensor, labels: Tensor, mass_gev: Tensor) -> Tensor:
        """(copies,): the background's correlation of mass with each signal's score, averaged over the signals."""
        jets = max(1, min(CORRELATED_JETS, len(labels) // logits.shape[-1]))
        chosen = (labels != self.background).byte().argsort(stable=True)[:jets]
        odds = (logits - logits[..., self.background, None])[:, chosen].mT
        signals = torch.cat([odds[:, : self.background], odds[:, self.background + 1 :]], 1)
        return distance_correlation(signals.sigmoid(), mass_gev[chosen]).mean(1)


def distance_correlation(x: Tensor, y: Tensor) -> Tensor:
    """The square of Székely's, of x (..., n) with y (n,): 0 only if they are independent, and at most 1.

    As a penalty it is DisCo (Kasieczka and Shih 2020). Only y's matrix is centred, which gives the same sums.
    """
    a, b = (x[..., None] - x[..., None, :]).abs(), (y[:, None] - y).abs()
    b = b - b.mean(0) - b.mean(1, keepdim=True) + b.mean()
    means = a.mean(-1)
    spread = 2 * x.var(-1, correction=0) - 2 * means.square().mean(-1) + means.mean(-1).square()
    scale = (spread * b.square().mean()).clamp_min(torch.finfo(x.dtype).eps ** 2).sqrt()
    return a.flatten(-2) @ b.flatten() / b.numel() / scale
