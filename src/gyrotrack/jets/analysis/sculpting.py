"""How a cut on a tagger's score reshapes the background's jet mass."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import jensenshannon

from gyrotrack.jets.analysis.metrics import roc_curve, signal_ratio

CUT_EFFICIENCIES = (0.9, 0.7, 0.5)  # of the signal, at the cuts that are shown
BINS = 20  # about 12 GeV each for JetClass's jets, which resolves a peak
MASS_QUANTILE = 0.995  # where the bins end; the last also holds the jets beyond


@dataclass(frozen=True)
class Sculpting:
    """Background jets in each bin of mass: `before` (bins,) any cut, and `after` one at each signal efficiency.

    Their weights are scaled to a mean of 1.
    """

    edges_gev: np.ndarray
    before: np.ndarray
    after: dict[float, np.ndarray]

    def divergence(self, efficiency: float) -> float | None:
        """Jensen and Shannon's, between passing and failing jets: 0 for equal shapes, 1 for disjoint ones."""
        passing = self.after[efficiency].clip(min=0)  # negative weights can outweigh the rest of a bin
        failing = (self.before - self.after[efficiency]).clip(min=0)
        if not passing.any() or not failing.any():
            return None
        return float(jensenshannon(passing, failing, base=2) ** 2)


def measure_sculpting(
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    mass_gev: np.ndarray,
    signal: int,
    background: int,
) -> Sculpting:
    """For `scores` (jets, classes), with `labels`, `weights` and `mass_gev` (jets,)."""
    curve = roc_curve(scores, labels, weights, signal, background)
    is_background = labels == background
    ratio = signal_ratio(scores, signal, background)[is_background]
    weights = weights[is_background] / weights[is_background].mean()
    highest_gev = max(float(np.quantile(mass_gev[is_background], MASS_QUANTILE)), 1)
    edges_gev = np.linspace(0, highest_gev, BINS + 1)
    bins = np.digitize(mass_gev[is_background], edges_gev[1:-1])
    after = {}
    for efficiency in CUT_EFFICIENCIES:
        passes = ratio >= curve.ratio[curve.cuts_at(np.array(efficiency))]
        after[efficiency] = np.bincount(bins[passes], weights[passes], BINS)
    return Sculpting(edges_gev, np.bincount(bins, weights, BINS), after)
