"""Which track is which particle's.

A track is a particle's if that left enough of the track's hits. Under the double majority rule, enough is over half,
and the track *matches* if it also has over half of the particle's hits. Under a purity rule, such as LHCb's, enough
is over that share, and nothing more is asked.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import ABSENT, NOISE, NONE_SHARED, SharedHits, rows_of

MAJORITY = 0.5


class HitParticles(NamedTuple):
    """For truth in which particles share hits: a `row` of the labelled hits and a `particle_id` for each pair."""

    row: np.ndarray
    particle_id: np.ndarray


class Matches(NamedTuple):
    """For each track, in rising `track_id`: the `majority` particle whose it is (0 for a fake), and whether it is
    `matched`.

    For each particle, in rising `particle_id`: its `hits`, whether a matched track has `found` it, how many `tracks`
    are its own, and the `hits_found` on the best of those.
    """

    track_id: np.ndarray
    majority: np.ndarray
    matched: np.ndarray
    particle_id: np.ndarray
    hits: np.ndarray
    found: np.ndarray
    tracks: np.ndarray
    hits_found: np.ndarray

    def of_tracks(self, track_id: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`majority` and `matched` for these tracks; 0 and False for one that has no labelled hit."""
        rows = rows_of(track_id, self.track_id)
        return np.append(self.majority, 0)[rows], np.append(self.matched, False)[rows]


def match_tracks(
    labels: np.ndarray,
    particle_id: np.ndarray,
    purity: float | None = None,
    owners: HitParticles | None = None,
    shared_hits: SharedHits = NONE_SHARED,
) -> Matches:
    """Match one event's tracks with its particles. Pass labelled hits only.

    Parameters
    ----------
    labels
        (n,) each hit's track, or -1.
    particle_id
        (n,) each hit's particle, with 0 or less for noise.
    purity
        A track matches a particle that left over this share of its hits. None means the double majority rule.
    owners
        All particles of each hit, in place of `particle_id`.
    shared_hits
        The further tracks of hits that lie on several.

    Returns
    -------
    `Matches`, with arrays for the tracks and for the particles.

    Example
    -------
    >>> match_tracks(np.array([0, 0, 0, -1]), np.array([7, 7, 7, 8])).found
    """
    labels = np.asarray(labels)
    particle_id = np.asarray(particle_id)
    if labels.shape != particle_id.shape:
        raise GyrotrackError(f"there are {labels.size} labels, but {particle_id.size} particle ids")
    if particle_id.dtype.kind == "f" and np.any(particle_id > 2 ** np.finfo(particle_id.dtype).nmant):
        raise GyrotrackError("the particle ids are floats, and too large to be exact; read them as integers")
    row, owner = owners or (np.arange(len(labels)), particle_id)
    all_labels = np.r_[labels, shared_hits.labels]
    track_id, track_hits = np.unique(all_labels[all_labels != NOISE], return_counts=True)
    names, particle, hits = np.unique(owner[owner > 0], return_inverse=True, return_counts=True)
    row = row[owner > 0]
    owned, further = _equal_pairs(row, shared_hits.rows)
    particle = np.r_[particle, particle[owned]]
    track = rows_of(np.r_[labels[row], shared_hits.labels[further]], track_id)
    pairs, shared = np.unique((track * len(names) + particle)[track != ABSENT], return_counts=True)

    # From here on, each entry is a track and a particle whose it is. The purest come last.
    pair_track, pair_particle = np.divmod(pairs, max(len(names), 1))
    pure = np.flatnonzero(shared / track_hits[pair_track] > (purity or MAJORITY))
    pure = pure[np.argsort(shared[pure], kind="stable")]
    track, particle, shared = pair_track[pure], pair_particle[pure], shared[pure]
    matched = 2 * shared > hits[particle] if purity is None else np.ones(len(shared), bool)

    majority = np.zeros(len(track_id), np.int64)
    majority[track] = names[particle]
    hits_found = np.zeros(len(names), np.int64)
    hits_found[particle] = shared
    return Matches(
        track_id=track_id,
        majority=majority,
        matched=np.bincount(track[matched], minlength=len(track_id)) > 0,
        particle_id=names,
        hits=hits,
        found=np.bincount(particle[matched], minlength=len(names)) > 0,
        tracks=np.bincount(particle, minlength=len(names)),
        hits_found=hits_found,
    )


def _equal_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All i and j for which first[i] is second[j]."""
    order = np.argsort(second)
    start, end = (np.searchsorted(second[order], first, side) for side in ("left", "right"))
    i = np.repeat(np.arange(len(first)), end - start)
    return i, order[np.arange(len(i)) + (end - np.cumsum(end - start))[i]]
