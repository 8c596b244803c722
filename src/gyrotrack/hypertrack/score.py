"""The TrackML score, which HyperTrack calls the double majority score, and the counts behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE


@dataclass(frozen=True)
class Tally:
    """One event. `particles` are those with weight, and `found` those of them that a track matches."""

    score: float
    particles: int
    found: int
    tracks: int
    fakes: int
    duplicates: int


class Overlaps(NamedTuple):
    """The distinct particle `ids`, each point's `particle` among them, their `sizes`, and the tracks' `names`.

    For each track `t` and particle `p` that share points: whether those are most of the track's (`pure`), and
    of the particle's too (`matched`). `pair` is each point's place among these.
    """

    ids: np.ndarray
    particle: np.ndarray
    sizes: np.ndarray
    names: np.ndarray
    t: np.ndarray
    p: np.ndarray
    pair: np.ndarray
    pure: np.ndarray
    matched: np.ndarray


def overlaps(particle_id: np.ndarray, track: np.ndarray) -> Overlaps:
    """The double majority rule, with noise as one more particle and one more track."""
    ids, particle, sizes = np.unique(particle_id, return_inverse=True, return_counts=True)
    names, track, track_size = np.unique(track, return_inverse=True, return_counts=True)
    pairs, pair, shared = np.unique(track * len(ids) + particle, return_inverse=True, return_counts=True)
    t, p = np.divmod(pairs, max(len(ids), 1))
    pure = 2 * shared > track_size[t]
    return Overlaps(ids, particle, sizes, names, t, p, pair, pure, pure & (2 * shared > sizes[p]))


def tally(
    particle_id: np.ndarray,
    weight: np.ndarray,
    track: np.ndarray,
    unassigned: int = NOISE,
    strict: bool = False,
) -> Tally:
    """Compare two labellings of the same n points. A `particle_id` of 0 or less is noise.

    As in the official library, the score treats the label `unassigned` as one more track, and noise as one more
    particle. The counts do neither, nor does a `strict` score.
    """
    ids, particle, _, names, t, p, pair, pure, matched = overlaps(particle_id, track)
    genuine = pure & (ids[p] > 0) & (names[t] != unassigned)
    weighted = (np.bincount(particle, weight, len(ids)) > 0) & (ids > 0)
    tracks = int(np.sum(names != unassigned))
    return Tally(
        score=float(weight[(matched & genuine if strict else matched)[pair]].sum() / (weight.sum() or 1.0)),
        particles=int(weighted.sum()),
        found=int(np.sum(matched & genuine & weighted[p])),
        tracks=tracks,
        fakes=tracks - int(genuine.sum()),
        duplicates=int(genuine.sum()) - len(np.unique(p[genuine])),
    )


def summarise(tallies: Sequence[Tally]) -> dict[str, float | int]:
    """The mean score over the events that have any weight, and rates over all their particles and tracks."""
    scores = [event.score for event in tallies if event.particles]
    particles, tracks = sum(event.particles for event in tallies), sum(event.tracks for event in tallies)
    return {
        "score": sum(scores) / max(len(scores), 1),
        "efficiency": sum(event.found for event in tallies) / max(particles, 1),
        "fake_rate": sum(event.fakes for event in tallies) / max(tracks, 1),
        "duplicate_rate": sum(event.duplicates for event in tallies) / max(tracks, 1),
        "events": len(tallies),
        "particles": particles,
        "tracks": tracks,
    }


def for_clusters(figures: dict[str, float | int]) -> dict[str, float | int]:
    """`summarise`'s figures under names that do not speak of tracks."""
    names = {"particles": "true_clusters", "tracks": "clusters"}
    return {names.get(name, name): value for name, value in figures.items()}
