"""How well a tracker does, in figures that need no labels.

Decoys are hits that belong to no particle: copies of some of an event's leftover hits, each rotated by a random angle.
A tracker takes in wrong hits at the rate at which it takes in decoys, so the two kinds of gain can be told apart.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE, Hits
from gyrotrack.tracking.tracker import Tracker

# A helix has five parameters and a hit two coordinates, so some helix passes through any 2.5 hits. They explain
# nothing, and are taken off each track. That also makes it cost to split one.
FREE_HITS = 2.5
DECOY_SHARE = 0.25  # of the leftover hits; more would make fakes of their own
DECOY_COST = 1.5 / DECOY_SHARE  # for each wrong hit that was counted as right, and half again for its harm
# Where `decoy_share` and `fake_probability` are unchanged, the true fake rate can be a tenth higher. Hence this factor.
FAKE_MARGIN = 0.9


class CheckFigures(NamedTuple):
    """`explained` is the share of the hits that the tracks explain, beyond what chance would.

    The others are means over the tracks that follow the fake rate: the share of a track's hits that are decoys, and
    the fit's probability that it is a fake. The first trusts no network, and the second scatters little.
    """

    explained: float
    decoy_share: float
    fake_probability: float

    def has_no_more_fakes_than(self, other: "CheckFigures") -> bool:
        return (
            self.decoy_share <= FAKE_MARGIN * other.decoy_share
            and self.fake_probability <= FAKE_MARGIN * other.fake_probability
        )


class DecoyCheck:
    """The same `events` and decoys for every tracker. The decoys come from what `tracker` leaves."""

    def __init__(self, tracker: Tracker, events: Sequence[Hits], rng: np.random.Generator) -> None:
        self.events = [_with_decoys(tracker, hits, rng) for hits in events]

    def __call__(self, tracker: Tracker) -> CheckFigures:
        explained = 0.0
        decoy_shares, fake_probabilities = [], []
        for event in self.events:
            labels = tracker.find(event.xyz, event.extra, force=True)
            sizes = np.bincount(labels - NOISE)[1:]
            decoys = np.bincount(labels[len(event.hit_id) :] - NOISE, minlength=len(sizes) + 1)[1:]
            explained += np.sum(sizes - decoys - DECOY_COST * decoys - FREE_HITS)
            decoy_shares.append(decoys / sizes)
            if tracker.fitter is not None:
                _, hit_table, ordered = tracker.ordered_hits(event.xyz, labels)
                fake_probabilities.append(
                    1 - tracker.fitter.probability(hit_table, ordered, None).numpy(force=True)
                )
        real_hits = sum(len(event.hit_id) for event in self.events)
        return CheckFigures(float(explained / real_hits), _mean(decoy_shares), _mean(fake_probabilities))


def rotated(xyz: np.ndarray, angle_rad: np.ndarray) -> np.ndarray:
    """Each of (n, 3) points about the beam line, by its own angle."""
    transverse = (xyz[:, 0] + 1j * xyz[:, 1]) * np.exp(1j * angle_rad)
    return np.stack([transverse.real, transverse.imag, xyz[:, 2]], 1)


def _with_decoys(tracker: Tracker, hits: Hits, rng: np.random.Generator) -> Hits:
    """The decoys come last, and have no `hit_id`."""
    left = np.flatnonzero(tracker.find(hits.xyz, hits.extra, force=True) == NOISE)
    copied = rng.choice(left, round(DECOY_SHARE * len(left)), replace=False)
    decoys = rotated(hits.xyz[copied], rng.uniform(0, 2 * np.pi, len(copied)))
    extra = None if hits.extra is None else np.concatenate([hits.extra, hits.extra[copied]])
    return replace(hits, xyz=np.concatenate([hits.xyz, decoys]), extra=extra)


def _mean(parts: Sequence[np.ndarray]) -> float:
    return float(sum(part.sum() for part in parts) / max(sum(map(len, parts)), 1))
