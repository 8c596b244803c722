"""Whose each hit is, where particles may share hits, and what a hit weighs where its file does not say.

Truth can give a hit several owners in two ways: a row for each owner, or a table of particles with their `hit_ids`.
Either way `Truth.particle_id` has the first owner, and `Truth.shared` the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import ABSENT, FurtherOwners, Truth, rows_of
from gyrotrack.io.events import EventFile, EventRows
from gyrotrack.io.formats.archives import File

HIT_LISTS = "hit_ids"  # a column of the particles' table that lists each one's hits
MIN_WEIGHTED_HITS = 4  # TrackML gives shorter particles no weight
# Of the particles with three hits or more, 16% have just three in LHCb's VELO, where the median is 5. In the Open Data
# Detector 14% do, but the median is 9: there they are stubs, and no tracks.
COMMON_SHARE = 0.1
SHORT_MEDIAN_HITS = 7
# Of a table's rows, those that repeat a hit. Events that lack an event_id column repeat about half, or more.
MAX_REPEATED_SHARE = 1 / 3


def default_weights(particle_id: np.ndarray) -> np.ndarray:
    """(n,) 1 for a hit of a particle that has enough hits for TrackML's score, and else 0."""
    _, particle, size = np.unique(particle_id, return_inverse=True, return_counts=True)
    return np.where((particle_id > 0) & (size[particle] >= MIN_WEIGHTED_HITS), 1.0, 0.0)


def particle_sizes(truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """The particles' rising ids, and how many hits each has, shared ones included."""
    owners = np.r_[truth.particle_id, truth.shared.particle_id] if truth.shared else truth.particle_id
    return np.unique(owners[owners > 0], return_counts=True)


def fewest_track_hits(truths: Sequence[Truth]) -> int:
    """Three in a detector where tracks are short and many particles leave no more, and else four."""
    sizes = np.concatenate([np.empty(0, np.int64), *(particle_sizes(truth)[1] for truth in truths)])
    sizes = sizes[sizes >= 3]
    is_common = np.sum(sizes == 3) > COMMON_SHARE * len(sizes)
    return 3 if is_common and np.median(sizes) <= SHORT_MEDIAN_HITS else MIN_WEIGHTED_HITS


def weighted_from(truth: Truth, fewest_hits: int) -> Truth:
    """With weight 1 in particles of that many hits or more, unless it has weights of its own."""
    if truth.has_own_weights:
        return truth
    particle_id, sizes = particle_sizes(truth)
    return replace(truth, weight=np.isin(truth.particle_id, particle_id[sizes >= fewest_hits]).astype(float))


def repeats_of_hits(
    event: EventRows, owner: str, measured: Sequence[str] = (), expected: bool = False
) -> np.ndarray | None:
    """(rows,) whether each repeats an earlier row's hit for a further `owner`, or None if no row does.

    Rows of one hit must agree in the `measured` columns. With none of those, repeats must be few or `expected`. Any
    others are left for their reader to refuse.
    """
    hit_id = event.rows.get("hit_id")
    if hit_id is None or np.all(np.diff(np.sort(hit_id))):
        return None
    _, first, hit = np.unique(hit_id, return_index=True, return_inverse=True)
    repeats = first[hit] != np.arange(len(hit))
    if not all(np.array_equal(event.rows[name], event.rows[name][first[hit]]) for name in measured):
        return None
    if not (measured or expected) and repeats.mean() > MAX_REPEATED_SHARE:
        return None
    if owner in event.rows:
        owners = np.c_[hit, event.rows[owner]][np.isin(hit, hit[repeats])]
        if owners[:, 1].min() <= 0 or len(np.unique(owners, axis=0)) < len(owners):
            return None
    return repeats


def has_hit_lists(file: File, hits: EventFile) -> bool:
    return _open_particles(file, hits).has("particle_id", HIT_LISTS)


def read_hit_lists(file: File, hits: EventFile, position: int = 0) -> Iterator[EventRows]:
    """Each event of a table of particles that goes with `hits`, with a row for each hit of each particle."""
    return _open_particles(file, hits).listed_events({"particle_id": int, HIT_LISTS: int}, position)


def _open_particles(file: File, hits: EventFile) -> EventFile:
    names = hits.names if file == hits.file else replace(hits.names, tree=None)  # the tree is the hits'
    return EventFile(file, ["particle_id", HIT_LISTS], names, goes_with=hits)


def with_hit_lists(truth: Truth, hit_id: np.ndarray, particle_id: np.ndarray, source: str) -> Truth:
    """`truth`, with the owners in these pairs (m,), which come from `source`. Hits that it lacks are passed over."""
    rows = rows_of(hit_id, truth.hit_id)
    known = (rows != ABSENT) & (particle_id > 0)
    rows, particle_id = rows[known], particle_id[known]
    unlisted = np.isin(truth.particle_id, particle_id)
    unlisted[rows[truth.particle_id[rows] == particle_id]] = False
    if np.any(unlisted):
        raise GyrotrackError(
            f"{source}: does not list hit {truth.hit_id[unlisted][0]} under particle "
            f"{truth.particle_id[unlisted][0]}, whose it is in {truth.source}; do they count hits alike?"
        )
    first_owner = truth.particle_id.copy()
    listed, first = np.unique(rows, return_index=True)
    first_owner[listed] = np.where(first_owner[listed] > 0, first_owner[listed], particle_id[first])
    further = np.c_[truth.hit_id[rows], particle_id][first_owner[rows] != particle_id]
    if truth.shared:
        further = np.r_[further, np.c_[truth.shared]]
    return replace(
        truth,
        particle_id=first_owner,
        weight=truth.weight if truth.has_own_weights else default_weights(first_owner),
        shared=FurtherOwners(*np.unique(further, axis=0).T) if len(further) else None,
    )
