"""Vertices against collisions, classed as ACTS's `VertexTruthMatcher` does, with each track weighing 1."""

import numpy as np

from gyrotrack.core.events import NOISE

CLEAN_SHARE = 0.7
KINDS = ("clean", "merged", "split", "fake")
CLEAN, MERGED, SPLIT, FAKE = range(len(KINDS))


def classify(vertex: np.ndarray, collision: np.ndarray, pt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each vertex of two or more tracks, in rising order, and the collision that gave it most tracks.

    The arguments are each track's, with `NOISE` for no vertex or no collision. A vertex is fake if more of its
    tracks have no collision than have its leading one, and split if a vertex of larger ΣpT² has the same leading
    collision. Any other is clean if that collision gave 70% of its tracks, and else merged.
    """
    kept = (vertex != NOISE) & (np.bincount(vertex - NOISE)[vertex - NOISE] >= 2)
    _, vertex, size = np.unique(vertex[kept], return_inverse=True, return_counts=True)
    if not len(size):
        return size, size
    names, collision = np.unique(collision[kept], return_inverse=True)
    pairs, shared = np.unique(vertex * len(names) + collision, return_counts=True)
    v, c = np.divmod(pairs, len(names))
    order = np.lexsort((names[c] == NOISE, -shared, v))
    best = order[np.diff(v[order], prepend=-1) > 0]
    leading, by_hardness = names[c[best]], np.argsort(-np.bincount(vertex, pt[kept] ** 2), kind="stable")
    first = by_hardness[np.unique(leading[by_hardness], return_index=True)[1]]
    kind = np.full(len(size), SPLIT)
    kind[first] = np.where(shared[best] / size >= CLEAN_SHARE, CLEAN, MERGED)[first]
    return np.where(leading == NOISE, FAKE, kind), leading


def count_kinds(vertex: np.ndarray, collision: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """How many vertices are of each of `KINDS`."""
    return np.bincount(classify(vertex, collision, pt)[0], minlength=len(KINDS))
