"""An event's hits, and what is true of them. They are separate so that inference cannot see the truth.

`Hits`, `Truth` and `Particles` each say which event they are: `source` names it in messages, and `event_id` is its
number. `io/numbering.py` explains that number, with `stride` and `numbered`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError

NOISE = -1  # the label of a point that belongs to no cluster
ABSENT = -1  # the row of an id that is not there


@dataclass(frozen=True)
class Hits:
    """One event as measured: `hit_id` (n,), `xyz` (n, 3) in mm, and any `extra` (n, k) inputs that were asked for."""

    source: str
    event_id: int
    hit_id: np.ndarray
    xyz: np.ndarray
    extra: np.ndarray | None = None
    stride: int = 0
    numbered: bool = True


class SharedHits(NamedTuple):
    """For hits that lie on several tracks, an entry (m,) for each track beyond the one that the hit's label names."""

    rows: np.ndarray
    labels: np.ndarray
    probability: np.ndarray


NONE_SHARED = SharedHits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


class FoundTracks(NamedTuple):
    """For each hit (n,), its track and the probability of that; and any further tracks."""

    labels: np.ndarray
    probability: np.ndarray
    shared: SharedHits = NONE_SHARED


def once_for_each_track(hits: Hits, labels: np.ndarray, shared: SharedHits) -> tuple[Hits, np.ndarray]:
    """The hits and their labels, followed by a copy of each shared hit under each further label."""
    if not len(shared.rows):
        return hits, labels
    rows = np.r_[np.arange(len(labels)), shared.rows]
    extra = None if hits.extra is None else hits.extra[rows]
    return replace(hits, hit_id=hits.hit_id[rows], xyz=hits.xyz[rows], extra=extra), np.r_[
        labels, shared.labels
    ]


class FurtherOwners(NamedTuple):
    """For hits that particles share, a pair (m,) for each owner beyond the first."""

    hit_id: np.ndarray
    particle_id: np.ndarray


@dataclass(frozen=True)
class Truth:
    """Labels for some or all of an event's hits, each (n,). A `particle_id` of 0 or less is noise.

    It is `whole` if it must list every hit, as a table does whose ids are only the places of its rows. Each hit
    stands once, under its first owner; any others are in `shared`. In training, `xyz` (n, 3) may give where that owner
    truly crossed the sensor.
    """

    source: str
    event_id: int
    hit_id: np.ndarray
    particle_id: np.ndarray
    weight: np.ndarray
    numbered: bool = True
    whole: bool = False
    shared: FurtherOwners | None = None
    has_own_weights: bool = True
    xyz: np.ndarray | None = None


@dataclass(frozen=True)
class Particles:
    """An event's true particles. `columns` has particle_id, vx, vy, vz in mm, px, py, pz in GeV, and q."""

    source: str
    event_id: int
    columns: dict[str, np.ndarray]
    numbered: bool = True


def claim_event(sources: dict[int, str], event_id: int, source: str) -> None:
    """Note where an event came from. A second of the same number is refused, since a result would merge them."""
    if event_id in sources:
        raise GyrotrackError(
            f"{source}: is event {event_id}, as is {sources[event_id]}; "
            "run them apart, or number events by file (--number-by-file, or by_file=True in Names)"
        )
    sources[event_id] = source


def rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The row of each of `wanted` in the distinct integers `ids`, or `ABSENT`. No id passes through a float."""
    if not len(ids):
        return np.full(len(wanted), ABSENT)
    order = np.argsort(ids)
    rows = order[np.searchsorted(ids, wanted, sorter=order).clip(max=len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, ABSENT)
