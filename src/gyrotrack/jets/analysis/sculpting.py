"""How a cut on a tagger's score reshapes the background's jet mass."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import jensenshannon

from gyrotrack.jets.analysis.metrics import signal_ratio

EFFICIENCIES = (0.9, 0.7, 0.5)  # of the signal, at the cuts that are shown
BINS, MASS_QUANTILE = 20, 0.995  # the last bin also holds the jets beyond this quantile


@dataclass(frozen=True)
class Sculpting:
    """Background jets in each bin of mass: `before` (bins,) any cut, and `after` one at each signal efficiency."""

    edges_gev: np.ndarray
    before: np.ndarray
    after: dict[float, np.ndarray]

    def divergence(self, efficiency: float) -> float | None:
        """Jensen and Shannon's, between passing and failing jets: 0 for equal shapes, 1 for disjoint ones."""
        passing, failing = self.after[efficiency], self.before - self.after[efficiency]
        return float(jensenshannon(passing, failing, 2) ** 2) if passing.any() and failing.any() else None


def measure_sculpting(
    scores: np.ndarray, labels: np.ndarray, mass_gev: np.ndarray, signal: int, background: int
) -> Sculpting:
    """For `scores` (jets, classes), with `labels` and `mass_gev` (jets,)."""
    ratio, mass = signal_ratio(scores, signal, background), mass_gev[labels == background]
    edges = np.linspace(0, max(float(np.quantile(mass, MASS_QUANTILE)), 1), BINS + 1)
    bins = np.digitize(mass, edges[1:-1])
    cuts = {e: np.quantile(ratio[labels == signal], 1 - e, method="lower") for e in EFFICIENCIES}
    after = {
        e: np.bincount(bins[ratio[labels == background] >= cut], minlength=BINS) for e, cut in cuts.items()
    }
    return Sculpting(edges, np.bincount(bins, minlength=BINS), after)
