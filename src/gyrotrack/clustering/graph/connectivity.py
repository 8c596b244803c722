"""Which pairs of one cluster count as connected, and how well a graph holds them (the slides' edge table)."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE

# The slides' names. `hyper` is every pair of a cluster, `eom` its minimum spanning tree (which follows a
# trajectory, as the equations of motion do), and `cricket` that tree with its double hops.
Connectivity = Literal["eom", "cricket", "hyper"]

MAX_TRUE_PAIRS = 100_000_000  # 1.6 GB


class EdgeCounts(NamedTuple):
    """Of unordered pairs of distinct points: all, the true ones, those in the graph, and the true ones in it."""

    points: int
    pairs: int
    true_pairs: int
    edges: int
    true_edges: int


def _pairs_within_clusters(label: np.ndarray) -> np.ndarray:
    """(2, m): with the points sorted by cluster, each is paired with the later ones of its own."""
    order = np.argsort(label, kind="stable")[np.sum(label == NOISE) :]
    rank = np.arange(len(order))
    partners = np.searchsorted(label[order], label[order], "right") - rank - 1
    total = int(partners.sum())
    if total > MAX_TRUE_PAIRS:
        raise GyrotrackError(
            f"a cloud's clusters hold {total:,} pairs, and the limit is {MAX_TRUE_PAIRS:,}; is its noise stated?"
        )
    first = np.repeat(rank, partners)
    partner_number = np.arange(total) - np.repeat(partners.cumsum() - partners, partners)
    return np.stack([order[first], order[first + 1 + partner_number]])


def true_pairs(coordinates: np.ndarray, label: np.ndarray, connectivity: Connectivity) -> np.ndarray:
    """(2, m), lower index first, for points with (n, d) `coordinates` and (n,) `label`."""
    pairs = _pairs_within_clusters(label)
    if connectivity == "hyper":
        return pairs
    a, b = pairs
    # SciPy takes a length of 0 for no edge. Adding to all lengths changes no tree.
    lengths = 1 + np.linalg.norm(coordinates[a] - coordinates[b], axis=1).astype(np.float64)
    tree = minimum_spanning_tree(sparse.csr_matrix((lengths, (a, b)), shape=(len(label), len(label))))
    adjacency = tree + tree.T
    if connectivity == "cricket":
        adjacency = adjacency + adjacency @ adjacency
    return np.stack(sparse.triu(adjacency, 1).nonzero()).astype(int)


def successive_edges(tree: np.ndarray) -> np.ndarray:
    """(3, t) points: where two of the (2, m) edges meet, and their other ends. Three that meet count as two."""
    order = tree.ravel().argsort(kind="stable")
    point, tip = tree.ravel()[order], tree[::-1].ravel()[order]
    return np.stack([point[1:], tip[:-1], tip[1:]]).compress(np.diff(point) == 0, 1)


def mark_edges(
    edges: np.ndarray, coordinates: np.ndarray, label: np.ndarray, connectivity: Connectivity
) -> tuple[np.ndarray, EdgeCounts]:
    """Which of one cloud's (2, m) `edges`, lower index first, are true (m,), and their counts."""
    points = len(label)
    wanted = true_pairs(coordinates, label, connectivity)
    is_true = (label[edges[0]] == label[edges[1]]) & (label[edges[0]] != NOISE)
    if connectivity != "hyper":
        lower, higher = edges[:, is_true]
        is_true[is_true] = np.isin(
            lower * points + higher, wanted[0] * points + wanted[1], assume_unique=True
        )
    counts = EdgeCounts(
        points=points,
        pairs=points * (points - 1) // 2,
        true_pairs=wanted.shape[1],
        edges=len(is_true),
        true_edges=int(is_true.sum()),
    )
    return is_true, counts


def edge_table(counts: Iterable[EdgeCounts]) -> dict[str, float | int]:
    """Rates and totals over all clouds."""
    total = EdgeCounts(*map(sum, zip(*counts, strict=True)))
    false_pairs = total.pairs - total.true_pairs
    false_edges = total.edges - total.true_edges
    return {
        "efficiency": total.true_edges / max(total.true_pairs, 1),
        "false_positive_rate": false_edges / max(false_pairs, 1),
        "purity": total.true_edges / max(total.edges, 1),
        "points": total.points,
        "edges": total.edges,
        "true_positives": total.true_edges,
        "false_positives": false_edges,
        "false_negatives": total.true_pairs - total.true_edges,
        "true_negatives": false_pairs - false_edges,
    }
