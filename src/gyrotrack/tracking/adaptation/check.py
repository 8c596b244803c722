"""A figure of merit that needs no labels.

Decoys are hits that belong to no particle: copies of some of an event's leftover hits, each turned by a random angle.
A tracker takes in wrong hits at the rate at which it takes in decoys, so the two kinds of gain can be told apart.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gyrotrack.core.events import NOISE, Hits
from gyrotrack.tracking.tracker import Tracker

FREE_HITS = 2.5  # any five coordinates make a helix; charging for them also makes a split track cost
DECOY_SHARE = 0.25  # of the leftover hits; more would make fakes of their own
DECOY_COST = 1.5 / DECOY_SHARE  # for each wrong hit that was counted as right, and half again for its harm


def turned(xyz: np.ndarray, angle_rad: np.ndarray) -> np.ndarray:
    """Each of (n, 3) points about the beam line, by its own angle."""
    transverse = (xyz[:, 0] + 1j * xyz[:, 1]) * np.exp(1j * angle_rad)
    return np.stack([transverse.real, transverse.imag, xyz[:, 2]], 1)


class Check:
    """The same `events` and decoys for every tracker. The decoys come from what `tracker` leaves."""

    def __init__(self, tracker: Tracker, events: Sequence[Hits], rng: np.random.Generator) -> None:
        self.events = []
        for hits in events:
            left = np.flatnonzero(tracker.find(hits.xyz, hits.extra) == NOISE)
            left = rng.choice(left, round(DECOY_SHARE * len(left)), replace=False)
            decoys = turned(hits.xyz[left], rng.uniform(0, 2 * np.pi, len(left)))
            extra = None if hits.extra is None else np.r_[hits.extra, hits.extra[left]]
            self.events.append(replace(hits, xyz=np.r_[hits.xyz, decoys], extra=extra))

    def __call__(self, tracker: Tracker) -> float:
        """The share of the hits that the tracks explain, beyond what chance would."""
        gain = total = 0.0
        for hits in self.events:
            labels, real = tracker.find(hits.xyz, hits.extra), len(hits.hit_id)
            taken = labels != NOISE
            gain += (
                taken[:real].sum()
                - DECOY_COST * taken[real:].sum()
                - FREE_HITS * (labels.max(initial=NOISE) + 1)
            )
            total += real
        return float(gain / max(total, 1))
