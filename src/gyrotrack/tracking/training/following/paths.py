"""The truth as the general pass needs it: whose each hit is, and which hits follow one another.

Labels do not say in what order a particle left its hits, and the order of a file's rows is not to be trusted. The
shortest tree through a particle's hits recovers its path, whichever way it flies and however often it turns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.events import NOISE, Hits, Truth, rows_of
from gyrotrack.kernels.launch import HOST, Array, kernel, run
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points, values_at_points
from gyrotrack.tracking.following.building.tracks import MIN_HITS

MAX_OWNERS = 3  # of one hit; any more are forgotten
MAX_NEIGHBOURS = 2 * MAX_OWNERS
MAX_PARTICLE_HITS = 20_000  # the tree takes their square; a larger "particle" is a label for noise
LONG_PARTICLE = 2.0  # times the median's hits. A looper is one particle, however many hard hits it leaves
NO_HIT = -1


class TruePaths(NamedTuple):
    """Distinct points with `xyz` (n, 3), `extra` (n, k) and `event` (n,), and their truth.

    `owners` (n, MAX_OWNERS) numbers the particles, and `neighbours` (n, MAX_NEIGHBOURS) lists the hits that come
    next on them. Both are filled up with -1.
    """

    xyz: Array
    extra: Array
    event: Array
    owners: Array
    neighbours: Array

    @classmethod
    def of(cls, hits: Hits, truth: Truth) -> "TruePaths":
        points, point_of_row = distinct_points(BatchPoints.of([hits.xyz], HOST))
        count = len(points.xyz)
        of_rows = np.zeros((len(hits.xyz), 0)) if hits.extra is None else hits.extra
        extra = values_at_points(torch.tensor(of_rows, dtype=torch.float32), point_of_row, count)

        point = point_of_row.numpy()
        particle_id = truth.particle_id
        if truth.shared is not None:
            point = np.r_[point, point[rows_of(truth.shared.hit_id, truth.hit_id)]]
            particle_id = np.r_[particle_id, truth.shared.particle_id]
        particle = np.unique(particle_id, return_inverse=True)[1]
        particle, point = np.divmod(np.unique((particle * count + point)[particle_id > 0]), max(count, 1))
        starts = np.r_[0, np.cumsum(np.bincount(particle))]

        owners = torch.full((count, MAX_OWNERS), NOISE, dtype=torch.int32)
        neighbours = torch.full((count, MAX_NEIGHBOURS), NO_HIT, dtype=torch.int32)
        scratch = np.empty(len(point), np.float32), np.empty(len(point), np.int64)
        run(_trace, owners, neighbours, points.xyz, np.ascontiguousarray(point), starts, *scratch)
        return cls(points.xyz, extra, points.event, owners, neighbours)

    @classmethod
    def joined(cls, events: Sequence["TruePaths"]) -> "TruePaths":
        """Single events as one batch."""
        parts = []
        first = 0
        first_particle = 0
        for number, paths in enumerate(events):
            owners = torch.where(paths.owners < 0, NOISE, paths.owners + first_particle)
            neighbours = torch.where(paths.neighbours < 0, NO_HIT, paths.neighbours + first)
            parts.append((paths.xyz, paths.extra, paths.event + number, owners, neighbours))
            first += len(paths.xyz)
            first_particle += int(paths.owners.numpy().max(initial=NOISE)) + 1
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @property
    def events(self) -> int:
        return int(self.event[-1]) + 1

    def reordered(self, order: Tensor) -> "TruePaths":
        """With the point `order[i]` in place i."""
        place = torch.full((len(order) + 1,), NO_HIT, dtype=torch.int32)
        place[order] = torch.arange(len(order), dtype=torch.int32)
        xyz, extra, event, owners, neighbours = (column.index_select(0, order) for column in self)
        return TruePaths(xyz, extra, event, owners, place[neighbours])

    def steps(self) -> Tensor:
        """(m, 2) hits that follow one another, each pair once."""
        hit, column = (self.neighbours > torch.arange(len(self.xyz))[:, None]).nonzero().T
        return torch.stack([hit, self.neighbours[hit, column]], 1)

    def is_path(self, hits: Tensor) -> Tensor:
        """(m,) whether the hits of each row (m, k) follow one another on one particle."""
        answer = torch.empty(len(hits), dtype=torch.bool)
        run(_is_path, answer, hits.contiguous(), self.owners, self.neighbours)
        return answer

    def is_one_particle(self, hits: Tensor) -> Tensor:
        """(m,) whether one particle has all the hits of each row (m, k)."""
        first, *others = (self.owners[column] for column in hits.T)
        is_common = first != NOISE
        for owners in others:
            is_common &= (first[:, :, None] == owners[:, None]).any(2)
        return is_common.any(1)

    def usual_size(self) -> float:
        """The median particle's hits, or 1 if there is none."""
        sizes = torch.bincount(self.owners[:, 0] + 1)[1:].float()
        return float(sizes[sizes > 0].median().nan_to_num(1.0))

    def weights(self) -> Tensor:
        """(n,) what finding a hit is worth: 1, but less on a particle that is much longer than most."""
        sizes = torch.bincount(self.owners[:, 0] + 1).float()
        sizes[0] = 1
        return (LONG_PARTICLE * self.usual_size() / sizes).clamp(max=1)[self.owners[:, 0] + 1]

    def majority(self, starts: Tensor, hit: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """For each list of hits, the particle with most of those that `counts` marks, and its share of them."""
        particle = torch.empty(len(starts) - 1, dtype=torch.int32)
        share = torch.empty(len(particle))
        tally = torch.zeros(int(self.owners.max()) + 2, dtype=torch.int32)
        run(_majority, particle, share, tally, starts, hit, counts, self.owners)
        return particle, share

    def belongs(self, hit: Tensor, particle: Tensor) -> Tensor:
        """(m,) whether each hit is the particle's."""
        return (self.owners[hit] == particle[:, None]).any(1) & (particle != NOISE)


@kernel
def _append(table: Array, row: int, value: int) -> None:
    for k in range(table.shape[1]):
        if table[row, k] < 0 or table[row, k] == value:
            table[row, k] = value
            return


@kernel
def _has(table: Array, row: int, value: int) -> bool:
    found = False
    for k in range(table.shape[1]):
        found |= table[row, k] == value
    return found


@kernel
def _trace(
    owners: Array, neighbours: Array, xyz: Array, point: Array, starts: Array, distance: Array, nearest: Array
) -> None:
    """Prim's algorithm for each particle. `distance` is each hit's to the tree, or -1 once it is on it."""
    for particle in range(len(starts) - 1):
        first = starts[particle]
        stop = starts[particle + 1]
        if not MIN_HITS <= stop - first <= MAX_PARTICLE_HITS:
            continue
        for i in range(first, stop):
            _append(owners, point[i], particle)
            distance[i] = 3e38
        newest = first
        for _ in range(stop - first - 1):
            distance[newest] = -1.0
            best = -1
            for i in range(first, stop):
                if distance[i] < 0.0:
                    continue
                squared = 0.0
                for axis in range(3):
                    step = xyz[point[i], axis] - xyz[point[newest], axis]
                    squared += step * step
                if squared < distance[i]:
                    distance[i] = squared
                    nearest[i] = newest
                if best < 0 or distance[i] < distance[best]:
                    best = i
            _append(neighbours, point[best], point[nearest[best]])
            _append(neighbours, point[nearest[best]], point[best])
            newest = best


@kernel
def _is_path(answer: Array, hits: Array, owners: Array, neighbours: Array) -> None:
    for i in range(len(hits)):
        answer[i] = False
        follows = True
        for k in range(1, hits.shape[1]):
            follows = follows and _has(neighbours, hits[i, k - 1], hits[i, k])
        for column in range(owners.shape[1] if follows else 0):
            particle = owners[hits[i, 0], column]
            answer[i] |= particle != NOISE and _has(owners, hits[i, hits.shape[1] - 1], particle)


@kernel
def _majority(
    particle: Array, share: Array, tally: Array, starts: Array, hit: Array, counts: Array, owners: Array
) -> None:
    for c in range(len(particle)):
        particle[c] = NOISE
        most = 0
        total = 0
        for i in range(starts[c], starts[c + 1]):
            total += counts[i]
            for owner in owners[hit[i]]:
                if counts[i] and owner != NOISE:
                    tally[owner] += 1
                    if tally[owner] > most:
                        most = tally[owner]
                        particle[c] = owner
        for i in range(starts[c], starts[c + 1]):
            for owner in owners[hit[i]]:
                tally[owner] = 0  # noise's is the spare last place
        share[c] = most / max(total, 1)
