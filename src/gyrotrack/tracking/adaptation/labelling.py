"""Model-labelled events, made of a tracker's own confident tracks.

The hits that it leaves still hold the tracks that it misses. Called noise as they lie, they would teach it to go
on missing those. So each is rotated by a random angle, after which it really is noise. It is seldom sure of a
short track either, so some long ones are cut short.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE, Hits, Truth
from gyrotrack.kernels.launch import on_host
from gyrotrack.kernels.segments import spans
from gyrotrack.tracking.adaptation.check import rotated
from gyrotrack.tracking.detector.hit_table import POINT
from gyrotrack.tracking.tracker import Tracker

# Chosen on simulated validation events.
MIN_EVENTS = 8  # fewer are used again, with their tracks rotated against each other
MIN_PROBABILITY = 0.25  # the mean over a confident track's hits
MIN_HITS = 4
CUT_SHARE = 0.25  # of the tracks
CUT_TO_HITS = (4, 6)  # from the first up to below the second
MAX_WEIGHT = 5.0  # a track counts up to this much more for its momentum, as in the TrackML score


class ConfidentTracks(NamedTuple):
    """`hits` where they really are. Each has a `track`, 0 if it is on no confident one, and a `rank` along it.

    `weight` is each track's.
    """

    hits: Hits
    track: np.ndarray
    rank: np.ndarray
    weight: np.ndarray


def model_labelled(teacher: Tracker, events: Sequence[Hits], seed: int) -> Iterator[tuple[Hits, Truth]]:
    """Each event once and then again, up to `MIN_EVENTS`."""
    found = [_confident_tracks(teacher, hits) for hits in events]
    rng = np.random.default_rng(seed)
    for number in range(max(MIN_EVENTS, len(events))):
        yield _labelled_event(found[number % len(events)], rng, rotate_tracks=number >= len(events))


def _labelled_event(
    found: ConfidentTracks, rng: np.random.Generator, rotate_tracks: bool
) -> tuple[Hits, Truth]:
    hits = found.hits
    tracks = len(found.weight)
    length = np.where(rng.random(tracks) < CUT_SHARE, rng.integers(*CUT_TO_HITS, tracks), len(hits.xyz))
    kept = (found.track == 0) | (found.rank < length[found.track])
    track = found.track[kept]

    track_angle = rng.uniform(0, 2 * np.pi, tracks)
    noise_angle = rng.uniform(0, 2 * np.pi, len(track))
    angle = np.where(track > 0, track_angle[track] if rotate_tracks else 0, noise_angle)
    extra = None if hits.extra is None else hits.extra[kept]
    made = replace(hits, hit_id=hits.hit_id[kept], xyz=rotated(hits.xyz[kept], angle), extra=extra)
    weight = found.weight[track] / np.bincount(track)[track]
    return made, Truth(made.source, made.event_id, made.hit_id, track, weight)


def _confident_tracks(teacher: Tracker, hits: Hits) -> ConfidentTracks:
    labels, probability = teacher.find_with_probability(hits.xyz, hits.extra, force=True)
    _, hit_table, ordered = teacher.ordered_hits(hits.xyz, labels)
    point = on_host(hit_table.tags[POINT])  # the event's row of each of the table's hits
    xyz = hits.xyz.copy()
    xyz[point] = on_host(hit_table.hits[:3]).T

    sizes = on_host(ordered.sizes)
    summed_probability = np.bincount(labels - NOISE, probability, 1)[1:]
    confident = (summed_probability > MIN_PROBABILITY * sizes) & (sizes >= MIN_HITS)
    slots = spans(ordered.starts[:-1], ordered.sizes)[0]
    rows = point[on_host(ordered.rows[slots])]
    track = np.zeros(len(labels), np.int64)
    track[rows] = np.where(confident[labels[rows]], labels[rows] + 1, 0)
    rank = np.zeros(len(labels), np.int64)
    rank[rows] = on_host(slots) - on_host(ordered.starts)[labels[rows]]

    weight = np.zeros(len(sizes) + 1)
    if confident.any():
        curvature = np.abs(on_host(ordered.helix)[confident, 0]) + 1e-12
        weight[1:][confident] = np.clip(np.median(curvature) / curvature, 1, MAX_WEIGHT)
    return ConfidentTracks(replace(hits, xyz=xyz), track, rank, weight)
