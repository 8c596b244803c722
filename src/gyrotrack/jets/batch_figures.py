"""What a batch of jets shows, and one jet does not.

Many simulated R = 0.8 jets have no particle beyond 0.4, so one narrow jet proves nothing, but a batch of
them does. These figures are therefore measured on some of a batch's jets, and the batch is refused as a whole if
too many lie on one side of the range. `networks/fused/selection.py` measures them, as does `export/standalone.py`.

- `radius` is the ΔR of a jet's outermost particle.
- `softest` is the pT of its softest. It is far higher in jets that were cut to their hardest particles.
- `prompt_tracks` is the share of its tracks that point to the primary vertex within their errors. Next to none
  seem to if d0 or dz is a significance.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

SMALL_CALL_JETS = 32  # a call of fewer jets is judged together with those of the calls before it
RECENT_JETS = 64  # with 32, one call in fifty on W jets above 1.5 TeV would be refused as too narrow
SAMPLED_JETS = 128  # of a batch are measured, evenly spaced; all would slow tagging by several percent

LEADING_PARTICLES = 24  # `prompt_tracks` is over these, whose errors are the smallest
PROMPT_SIGMAS = 2  # in both d0 and dz: nine in ten tracks from the primary vertex


class BatchRule(NamedTuple):
    """The range is `low` to `high` times that `quantile` of the training jets' values.

    A batch is refused if the share of its jets below the range exceeds `max_below`, or that above, `max_above`,
    and if those are at least `min_jets`: fewer could lie there by chance.
    """

    quantile: float
    low: float
    high: float
    max_below: float
    max_above: float
    min_jets: int


# Chosen on simulated jets, so that no single one of JetClass's ten classes comes near a limit.
BATCH_RULES = {
    # That quantile is near the jet algorithm's R. At least 40% of each class exceed the lower end, 0.5.
    "radius": BatchRule(quantile=0.8, low=0.65, high=1.2, max_below=0.9, max_above=0.5, min_jets=15),
    # At most 6% of any class lie above, and over half of all jets that are cut to 30 particles.
    "softest": BatchRule(quantile=0.8, low=0, high=2, max_below=1, max_above=0.35, min_jets=6),
    # A ninth of H → bb jets lie below, and over 95% of any class with significances.
    "prompt_tracks": BatchRule(quantile=0.5, low=0.3, high=10, max_below=0.7, max_above=1, min_jets=7),
}
MIN_JUDGED_JETS = min(rule.min_jets for rule in BATCH_RULES.values())
RADIUS = list(BATCH_RULES).index("radius")
SOFTEST = list(BATCH_RULES).index("softest")
PROMPT_TRACKS = list(BATCH_RULES).index("prompt_tracks")


def batch_range(name: str, values: np.ndarray) -> tuple[float, float]:
    """From the training jets' measured `values`."""
    rule = BATCH_RULES[name]
    typical = np.quantile(values, rule.quantile)
    high = rule.high * typical
    return rule.low * typical, min(high, 1) if name == "prompt_tracks" else high


def refuses_batch(name: str, values: Any, allowed: tuple[float, float], count: Callable[[Any], Any]) -> Any:
    """From an array or tensor of one figure's `values`, and its library's way to `count`. NaN is not counted."""
    rule = BATCH_RULES[name]
    low, high = allowed
    measured = count(values >= 0)
    below = count(values < low)
    above = count(values > high)
    too_low = (below > rule.max_below * measured) & (below >= rule.min_jets)
    too_high = (above > rule.max_above * measured) & (above >= rule.min_jets)
    return too_low | too_high


class RecentJets:
    """The last jets of an event loop, whose calls are each too small to show a fault.

    A call is refused for as long as they would be as a batch. A jet that is given twice counts once.
    """

    def __init__(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        self._rules = [(row, name, ranges[name]) for row, name in enumerate(BATCH_RULES) if name in ranges]
        self.faults: set[str] = set()
        self._pt_gev: deque[float] = deque(maxlen=RECENT_JETS)
        self._figures: deque[list[float]] = deque(maxlen=RECENT_JETS)

    def judge(
        self, pt_gev: np.ndarray, other_pt: np.ndarray, figures: np.ndarray, outside: np.ndarray
    ) -> None:
        """Take in jets with these `figures` (jets, BATCH_RULES), and mark the refused in `outside` (BATCH_RULES, jets).

        Those of an `other_pt` than the tagger knows may be in MeV, and are not remembered.
        """
        jets = figures.tolist()  # for so few, plain Python is quicker than NumPy
        for pt, is_other, jet in zip(pt_gev.tolist(), other_pt.tolist(), jets, strict=True):
            if not is_other and pt not in self._pt_gev:
                self._pt_gev.append(pt)
                self._figures.append(jet)
        for row, name, (low, high) in self._rules:
            if name in self.faults or any(jet[row] < low or jet[row] > high for jet in jets):
                recent = np.array([jet[row] for jet in self._figures.copy()])
                if refuses_batch(name, recent, (low, high), np.count_nonzero):
                    self.faults.add(name)
                    outside[row] = ~np.isnan(figures[:, RADIUS])
                else:
                    self.faults.discard(name)
