"""Which pairs of one cluster count as connected, and how well a graph holds them (the slides' edge table)."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE

Connectivity = Literal["eom", "cricket", "hyper"]
MAX_TRUE_PAIRS = 100_000_000  # 1.6 GB


def true_pairs(coordinates: np.ndarray, label: np.ndarray, connectivity: Connectivity) -> np.ndarray:
    """(2, m), lower index first. `hyper` is every pair of a cluster, `eom` its shortest tree over the (n, d)
    `coordinates`, and `cricket` that tree with its double hops.
    """
    order = np.argsort(label, kind="stable")[np.sum(label == NOISE) :]
    place = np.arange(len(order))
    later = np.searchsorted(label[order], label[order], "right") - place - 1
    if (total := int(later.sum())) > MAX_TRUE_PAIRS:
        raise GyrotrackError(
            f"a cloud's clusters hold {total:,} pairs, and the limit is {MAX_TRUE_PAIRS:,}; is its noise stated?"
        )
    a = np.repeat(place, later)
    a, b = order[a], order[np.arange(total) + np.repeat(place + 1 - later.cumsum() + later, later)]
    if connectivity == "hyper":
        return np.stack([a, b])
    # SciPy takes a length of 0 for no edge. Adding to all lengths changes no tree.
    lengths = 1 + np.linalg.norm(coordinates[a] - coordinates[b], axis=1).astype(np.float64)
    tree = minimum_spanning_tree(sparse.csr_matrix((lengths, (a, b)), shape=(len(label),) * 2))
    tree = tree + tree.T
    return np.stack(
        sparse.triu(tree + tree @ tree if connectivity == "cricket" else tree, 1).nonzero()
    ).astype(int)


class EdgeCounts(NamedTuple):
    """Of unordered pairs of distinct points: all, the true ones, those in the graph, and the true ones in it."""

    points: int
    pairs: int
    true: int
    edges: int
    true_edges: int


def mark_edges(
    edges: np.ndarray, coordinates: np.ndarray, label: np.ndarray, connectivity: Connectivity
) -> tuple[np.ndarray, EdgeCounts]:
    """Which of one cloud's (2, m) `edges`, lower index first, are true (m,), and their counts."""
    n, wanted = len(label), true_pairs(coordinates, label, connectivity)
    true = (label[edges[0]] == label[edges[1]]) & (label[edges[0]] != NOISE)
    if connectivity != "hyper":
        true[true] = np.isin([n, 1] @ edges[:, true], [n, 1] @ wanted, assume_unique=True)
    return true, EdgeCounts(n, n * (n - 1) // 2, wanted.shape[1], len(true), int(true.sum()))


def edge_table(counts: Iterable[EdgeCounts]) -> dict[str, float | int]:
    """Rates and totals over all clouds."""
    points, pairs, true, edges, kept = map(sum, zip(*counts, strict=True))
    return {
        "efficiency": kept / max(true, 1),
        "false_positive_rate": (edges - kept) / max(pairs - true, 1),
        "purity": kept / max(edges, 1),
        "points": points,
        "edges": edges,
        "true_positives": kept,
        "false_positives": edges - kept,
        "false_negatives": true - kept,
        "true_negatives": pairs - true - edges + kept,
    }
