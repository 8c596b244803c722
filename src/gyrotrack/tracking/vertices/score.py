"""Vertices against collisions, classed as ACTS's `VertexTruthMatcher` does, with each track weighing 1."""

import numpy as np

from gyrotrack.core.events import NOISE

CLEAN_SHARE = 0.7  # ACTS's default
KINDS = ("clean", "merged", "split", "fake")
CLEAN, MERGED, SPLIT, FAKE = range(len(KINDS))


def classify(vertex: np.ndarray, collision: np.ndarray, pt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each vertex of two or more tracks, in rising order, and the collision that gave it most tracks.

    The arguments are each track's, with `NOISE` for no vertex or no collision. A vertex is fake if more of its
    tracks have no collision than have its leading one, and split if a vertex of larger ΣpT² has the same leading
    collision. Any other is clean if that collision gave 70% of its tracks, and else merged.
    """
    companions = np.bincount(vertex - NOISE)[vertex - NOISE] - 1
    kept = (vertex != NOISE) & (companions > 0)
    _, vertex, size = np.unique(vertex[kept], return_inverse=True, return_counts=True)
    if not len(size):
        return size, size
    leading, leading_tracks = _leading_collisions(vertex, collision[kept])
    by_sum_pt2 = np.argsort(-np.bincount(vertex, pt[kept] ** 2), kind="stable")
    _, first = np.unique(leading[by_sum_pt2], return_index=True)
    is_split = ~np.isin(np.arange(len(size)), by_sum_pt2[first])
    is_clean = leading_tracks / size >= CLEAN_SHARE
    return np.select([leading == NOISE, is_split, is_clean], [FAKE, SPLIT, CLEAN], MERGED), leading


def count_kinds(vertex: np.ndarray, collision: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """How many vertices are of each of `KINDS`."""
    return np.bincount(classify(vertex, collision, pt)[0], minlength=len(KINDS))


def _leading_collisions(vertex: np.ndarray, collision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's commonest collision, and how many tracks that gave. In a tie, a collision beats `NOISE`."""
    names, collision = np.unique(collision, return_inverse=True)
    pairs, shared = np.unique(vertex * len(names) + collision, return_counts=True)
    pair_vertex, pair_collision = np.divmod(pairs, len(names))
    order = np.lexsort((names[pair_collision] == NOISE, -shared, pair_vertex))
    _, first = np.unique(pair_vertex[order], return_index=True)
    return names[pair_collision[order[first]]], shared[order[first]]
