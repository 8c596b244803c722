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
    purity: float = 0.5,
) -> Tally:
    """Compare two labellings of the same n points. A `particle_id` of 0 or less is noise.

    A track and a particle match if the points that they share are most of each one's. The score is the share of the
    `weight` on those points. As in the official library, it treats the label `unassigned` as one more track, and
    noise as one more particle. The counts do neither, nor does a `strict` score. A higher `purity` asks for more than
    most of the track's points.
    """
    particle_ids, particle, particle_size = np.unique(particle_id, return_inverse=True, return_counts=True)
    track_ids, track, track_size = np.unique(track, return_inverse=True, return_counts=True)
    has_weight = (np.bincount(particle, weight, len(particle_ids)) > 0) & (particle_ids > 0)

    # An overlap is a track and a particle that share points.
    keys = track * len(particle_ids) + particle
    keys, overlap_of_point, shared = np.unique(keys, return_inverse=True, return_counts=True)
    its_track, its_particle = np.divmod(keys, max(len(particle_ids), 1))
    is_pure = shared > purity * track_size[its_track]
    is_match = is_pure & (2 * shared > particle_size[its_particle])
    is_real = is_pure & (particle_ids[its_particle] > 0) & (track_ids[its_track] != unassigned)

    scores = is_match & is_real if strict else is_match
    tracks = int(np.sum(track_ids != unassigned))
    real_tracks = int(is_real.sum())
    return Tally(
        score=float(weight[scores[overlap_of_point]].sum() / (weight.sum() or 1.0)),
        particles=int(has_weight.sum()),
        found=int(np.sum(is_match & is_real & has_weight[its_particle])),
        tracks=tracks,
        fakes=tracks - real_tracks,
        duplicates=real_tracks - len(np.unique(its_particle[is_real])),
    )


def summarise(tallies: Sequence[Tally]) -> dict[str, float | int]:
    """The mean score over the events that have any weight, and rates over all their particles and tracks."""
    scores = [event.score for event in tallies if event.particles]
    particles = sum(event.particles for event in tallies)
    tracks = sum(event.tracks for event in tallies)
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
