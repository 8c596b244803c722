"""Joining pieces of clusters, so that one which no micro-graph can hold is still found whole.

An edge's logit is evidence for or against its two points belonging together. Two pieces join if the evidence of
all the edges between them adds up to more than 0, so that one false edge cannot bridge two clusters. In each
round, the pairs of pieces join that are each other's best. This is greedy additive edge contraction (Keuper et
al., arXiv:1505.06973), with many contractions at once.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from gyrotrack.core.events import NOISE

MAX_EVIDENCE = 6.0  # of one edge; the edges of one point are far from independent, so none may outvote many


def join_pieces(
    labels: np.ndarray,
    probability: np.ndarray,
    edges: np.ndarray,
    logits: np.ndarray,
    join_from: int,
    join_cut: float,
    smallest: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The (n,) `labels` and `probability` after joining along the (2, m) `edges`, whose `logits` are (m,).

    One of two pieces that join must have `join_from` points. A point of noise is a piece of one.
    An edge counts for joining as far as its probability is above `join_cut`.
    """
    if join_from > 1 and np.bincount(labels - NOISE)[1:].max(initial=0) < join_from:
        return labels, probability
    points = len(labels)
    piece = np.where(labels == NOISE, points + np.arange(points), labels)
    piece = np.unique(piece, return_inverse=True)[1]
    first, second = piece[edges]
    evidence = (logits - logit(join_cut)).clip(-MAX_EVIDENCE, MAX_EVIDENCE).astype(np.float64)
    while True:
        first, second, evidence = _between_pieces(first, second, evidence, points)
        is_large = np.bincount(piece, minlength=points) >= join_from
        may_join = (evidence > 0) & (is_large[first] | is_large[second])
        if not may_join.any():
            break
        joined = _join_mutual_best(first[may_join], second[may_join], evidence[may_join], points)
        piece = joined[piece]
        first = joined[first]
        second = joined[second]

    is_cluster = np.bincount(piece) >= smallest
    new_labels = np.where(is_cluster, is_cluster.cumsum() - 1, NOISE)[piece]
    return new_labels, np.where(labels == NOISE, _best_edge_within(new_labels, edges, logits), probability)


def _between_pieces(
    first: np.ndarray, second: np.ndarray, evidence: np.ndarray, pieces: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One edge for each pair of different pieces, lower piece first, with the sum of their evidence."""
    differ = first != second
    ends = (np.minimum(first, second)[differ], np.maximum(first, second)[differ])
    summed = csr_array((evidence[differ], ends), shape=(pieces, pieces)).tocoo()
    return summed.row, summed.col, summed.data


def _join_mutual_best(first: np.ndarray, second: np.ndarray, evidence: np.ndarray, pieces: int) -> np.ndarray:
    """(pieces,) each piece's new number. The best edge of all is mutual, so at least one pair joins."""
    rank = evidence.argsort(kind="stable").argsort()
    best_rank = np.full(pieces, -1)
    np.maximum.at(best_rank, first, rank)
    np.maximum.at(best_rank, second, rank)
    is_mutual = (best_rank[first] == rank) & (best_rank[second] == rank)
    joined = np.arange(pieces)
    joined[second[is_mutual]] = first[is_mutual]
    return joined


def _best_edge_within(labels: np.ndarray, edges: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """(n,) the probability of each point's likeliest edge into its own cluster, or 0."""
    is_within = (labels[edges[0]] == labels[edges[1]]) & (labels[edges[0]] != NOISE)
    best = np.zeros(len(labels), np.float32)
    np.maximum.at(best, edges[:, is_within].ravel(), np.tile(expit(logits[is_within]), 2))
    return best
