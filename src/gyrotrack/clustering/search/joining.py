"""Joining pieces of clusters, so that one which no micro-graph can hold is still found whole.

An edge's logit is evidence for or against its two points belonging together. Two pieces join if the evidence of
all the edges between them adds up to more than 0, so that one false edge cannot bridge two clusters. In each
round, the pairs of pieces join that are each other's best. This is greedy additive edge contraction (Keuper et
al., arXiv:1505.06973), with many contractions at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from gyrotrack.core.events import NOISE
from gyrotrack.kernels.launch import Array, kernel, run

MAX_EVIDENCE = 6.0  # of one edge; the edges of one point are far from independent, so none may outvote many


class _Between(NamedTuple):
    """Edges between pieces, each (m,)."""

    first: Array
    second: Array
    evidence: Array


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
    evidence = (logits - logit(join_cut)).clip(-MAX_EVIDENCE, MAX_EVIDENCE).astype(np.float64)
    first, second = np.ascontiguousarray(piece[edges], np.int32)
    between = _Between(first, second, evidence)
    joined = np.arange(points, dtype=np.int32)
    scratch = (np.empty(size, np.int32) for size in (len(evidence), points, points))
    run(_contract, between, joined, np.bincount(piece, minlength=points), join_from, *scratch)
    new_labels = without_small(joined[piece], smallest)
    return new_labels, np.where(labels == NOISE, best_edge_within(new_labels, edges, logits), probability)


def without_small(piece: np.ndarray, smallest: int) -> np.ndarray:
    """The points' (n,) labels: their pieces numbered without gaps, or noise for one of under `smallest` points."""
    is_cluster = np.bincount(piece) >= smallest
    return np.where(is_cluster, is_cluster.cumsum() - 1, NOISE)[piece]


@kernel
def _contract(
    edges: _Between, joined: Array, size: Array, join_from: int, chain: Array, head: Array, mark: Array
) -> None:
    """Give each piece its new number in `joined`, which starts as its own. The last three arrays are scratch."""
    count = len(edges.first)
    while True:
        count = _renumber(edges, count, joined, head, mark)
        _sum_parallel(edges, count, chain, head, mark)
        if not _join_mutual_best(edges, count, joined, size, join_from, mark):
            break
    for piece in range(len(joined)):  # each has joined a lower one, whose number is final by now
        joined[piece] = joined[joined[piece]]


@kernel
def _renumber(edges: _Between, count: int, joined: Array, head: Array, mark: Array) -> int:
    """Move those of the first `count` edges to the front that still lie between two pieces, and count them."""
    kept = 0
    for edge in range(count):
        a, b = joined[edges.first[edge]], joined[edges.second[edge]]
        if a != b:
            edges.first[kept], edges.second[kept] = min(a, b), max(a, b)
            edges.evidence[kept] = edges.evidence[edge]
            head[min(a, b)] = mark[max(a, b)] = -1
            kept += 1
    return kept


@kernel
def _sum_parallel(edges: _Between, count: int, chain: Array, head: Array, latest: Array) -> None:
    """Of the edges between the same two pieces, one gets all the evidence, and the others become empty loops."""
    for edge in range(count):  # a linked list of each lower piece's edges
        chain[edge] = head[edges.first[edge]]
        head[edges.first[edge]] = edge
    for start in range(count):
        edge = start if head[edges.first[start]] == start else -1
        while edge >= 0:
            twin = latest[edges.second[edge]]
            if twin >= 0 and edges.first[twin] == edges.first[edge]:
                edges.evidence[twin] += edges.evidence[edge]
                edges.evidence[edge] = 0
                edges.second[edge] = edges.first[edge]
            else:
                latest[edges.second[edge]] = edge
            edge = chain[edge]


@kernel
def _join_mutual_best(
    edges: _Between, count: int, joined: Array, size: Array, join_from: int, best: Array
) -> bool:
    """Whether any joined. The best edge of all is mutual, so one does if any may."""
    first, second, evidence = edges
    for edge in range(count):
        best[first[edge]] = best[second[edge]] = -1
    for edge in range(count):
        if evidence[edge] > 0 and max(size[first[edge]], size[second[edge]]) >= join_from:
            for piece in (first[edge], second[edge]):
                rival = best[piece]
                rank = (evidence[edge], first[edge], second[edge])
                if rival < 0 or rank > (evidence[rival], first[rival], second[rival]):
                    best[piece] = edge
    has_joined = False
    for edge in range(count):
        if best[first[edge]] == edge and best[second[edge]] == edge:
            joined[second[edge]] = first[edge]
            size[first[edge]] += size[second[edge]]
            has_joined = True
    return has_joined


def best_edge_within(labels: np.ndarray, edges: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """(n,) the probability of each point's likeliest edge into its own cluster, or 0."""
    is_within = (labels[edges[0]] == labels[edges[1]]) & (labels[edges[0]] != NOISE)
    best = np.zeros(len(labels), np.float32)
    np.maximum.at(best, edges[:, is_within].ravel(), np.tile(expit(logits[is_within]), 2))
    return best
