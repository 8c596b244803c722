"""The TrackML score, which HyperTrack calls the double majority score, and the counts behind it."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    ids, particle, particle_size = np.unique(particle_id, return_inverse=True, return_counts=True)
    names, track, track_size = np.unique(track, return_inverse=True, return_counts=True)
    pairs, pair, shared = np.unique(track * len(ids) + particle, return_inverse=True, return_counts=True)
    t, p = np.divmod(pairs, max(len(ids), 1))
    pure = 2 * shared > track_size[t]
    matched = pure & (2 * shared > particle_size[p])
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
