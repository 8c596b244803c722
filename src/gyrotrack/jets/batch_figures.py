"""What a batch of jets shows, and one jet does not.

An eighth of simulated R = 0.8 jets have no particle beyond 0.4, so one narrow jet proves nothing, but a batch of
them does. These figures are therefore measured on some of a batch's jets, and the batch is refused as a whole if
too many lie on one side of the range. `networks/fused/selection.py` measures them, as does `export/standalone.py`.

- `radius` is the ΔR of a jet's outermost particle.
- `softest` is the pT of its softest. It is far higher in jets that were cut to their hardest particles.
- `prompt_tracks` is the share of its tracks that point to the primary vertex within their errors. Next to none
  seem to if d0 or dz is a significance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MIN_JUDGED_JETS = 30  # fewer could lie outside by chance
SAMPLED_JETS = 128  # of a batch are measured, evenly spaced; all would slow tagging by several percent

LEADING_PARTICLES = 24  # `prompt_tracks` is over these, whose errors are the smallest
PROMPT_SIGMAS = 2  # in both d0 and dz: nine in ten tracks from the primary vertex


class BatchRule(NamedTuple):
    """The range is `low` to `high` times that `quantile` of the training jets' values.

    A batch is refused if the share of its jets below the range exceeds `max_below`, or that above, `max_above`.
    """

    quantile: float
    low: float
    high: float
    max_below: float
    max_above: float


# Chosen on simulated jets, so that no single one of JetClass's ten classes comes near a limit.
BATCH_RULES = {
    # That quantile is near the jet algorithm's R. Three quarters of R = 0.8 jets exceed the lower end, 0.5.
    "radius": BatchRule(quantile=0.8, low=0.65, high=1.2, max_below=0.9, max_above=0.5),
    # At most 3% of any class lie above, and over half of all jets that are cut to 30 particles.
    "softest": BatchRule(quantile=0.8, low=0, high=2, max_below=1, max_above=0.35),
    # A ninth of H → bb jets lie below, and over 95% of any class with significances.
    "prompt_tracks": BatchRule(quantile=0.5, low=0.3, high=10, max_below=0.7, max_above=1),
}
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
    too_low = count(values < low) > rule.max_below * measured
    too_high = count(values > high) > rule.max_above * measured
    return (measured >= MIN_JUDGED_JETS) & (too_low | too_high)
