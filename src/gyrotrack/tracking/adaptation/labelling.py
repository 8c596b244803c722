"""Model-labelled events, made of a tracker's own confident tracks.

The hits that it leaves still hold the tracks that it misses. Called noise as they lie, they would teach it to go
on missing those. So each is turned by a random angle, after which it really is noise. It is seldom sure of a
short track either, so some long ones are cut short.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import Hits, Truth
from gyrotrack.kernels.launch import on_host
from gyrotrack.kernels.segments import spans
from gyrotrack.tracking.adaptation.check import turned
from gyrotrack.tracking.detector.hit_table import POINT
from gyrotrack.tracking.tracker import Tracker

EVENTS = 8  # fewer are used again, with their tracks turned against each other
CONFIDENT, FEWEST_HITS = 0.25, 4  # the mean probability of a track's hits, and their number
CUT_SHARE, CUT_TO_HITS = 0.25, (4, 6)
STIFF_WORTH = 5.0  # a track counts up to this much more for its momentum, as in the TrackML score


class Sorted(NamedTuple):
    """`hits` where they really are. Each has a `track`, 0 if it is not confident, and a `rank` along it.

    `worth` is each track's.
    """

    hits: Hits
    track: np.ndarray
    rank: np.ndarray
    worth: np.ndarray


def model_labelled(teacher: Tracker, events: Sequence[Hits], seed: int) -> Iterator[tuple[Hits, Truth]]:
    """Each event once and then again, up to `EVENTS`."""
    found, rng = [_sort(teacher, hits) for hits in events], np.random.default_rng(seed)
    for number in range(max(EVENTS, len(events))):
        hits, track, rank, worth = found[number % len(events)]
        length = np.where(
            rng.random(len(worth)) < CUT_SHARE, rng.integers(*CUT_TO_HITS, len(worth)), len(track)
        )
        kept = (track == 0) | (rank < length[track])
        track, of_tracks = track[kept], rng.uniform(0, 2 * np.pi, len(worth)) * (number >= len(events))
        xyz = turned(
            hits.xyz[kept], np.where(track > 0, of_tracks[track], rng.uniform(0, 2 * np.pi, len(track)))
        )
        extra = None if hits.extra is None else hits.extra[kept]
        made = replace(hits, hit_id=hits.hit_id[kept], xyz=xyz, extra=extra)
        yield (
            made,
            Truth(made.source, made.event_id, made.hit_id, track, worth[track] / np.bincount(track)[track]),
        )


def _sort(teacher: Tracker, hits: Hits) -> Sorted:
    labels, chance = teacher.find_with_probability(hits.xyz, hits.extra)
    _, hit_table, ordered_hits = teacher.ordered_hits(hits.xyz, labels)
    slots = spans(ordered_hits.starts[:-1], ordered_hits.sizes)[0]
    point, placed, sizes, starts, rows, slots = on_host(
        (
            hit_table.tags[POINT],
            hit_table.hits[:3],
            ordered_hits.sizes,
            ordered_hits.starts,
            ordered_hits.rows[slots],
            slots,
        )
    )
    sure = (np.bincount(labels + 1, chance, 1)[1:] > CONFIDENT * sizes) & (sizes >= FEWEST_HITS)
    xyz, (track, rank) = hits.xyz.copy(), np.zeros((2, len(labels)), np.int64)
    xyz[point], own = placed.T, labels[point[rows]]
    track[point[rows]], rank[point[rows]] = (own + 1) * sure[own], slots - starts[own]
    bend, worth = np.abs(on_host(ordered_hits.helix)[sure, 0]) + 1e-12, np.zeros(len(sure) + 1)
    worth[1:][sure] = np.clip(np.median(bend) / bend, 1, STIFF_WORTH) if sure.any() else 0
    return Sorted(replace(hits, xyz=xyz), track, rank, worth)
