"""Merging the pieces of long, thin clusters by a network that sees both pieces as wholes.

Summed edges cannot tell two pieces that continue each other from two that touch, as tracks do in a TPC's dense core.
So only sure edges are joined. In each round, a small network then scores every two pieces that share an edge, from
those edges and from the pieces' sizes and directions, and those that are each other's best merge.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit

from gyrotrack.clustering.graph.cells import centroids
from gyrotrack.clustering.graph.graphs import CloudGraph
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.search.joining import best_edge_within, join_pieces, without_small
from gyrotrack.clustering.sieve.steps import SievedPoints
from gyrotrack.core.events import NOISE
from gyrotrack.nn.mlp import MLP

SURE_CUT = 0.9  # the `join_cut` that makes the first pieces
ROUNDS = 8
TINY_PIECE = 3  # a smaller one need not be its partner's best, or a long piece would gain one point a round
SMOOTHING_STEPS = (2, 8)  # each a further, longer view of a piece from where it touches another
MERGE_FEATURES = 12 + 8 * (len(SMOOTHING_STEPS) + 1)


class ScoredGraph(NamedTuple):
    """The points' `xyz` (n, 3) as the sieve has them, and the (2, m) `edges` with their (m,) `logits`."""

    xyz: np.ndarray
    edges: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, roles: ColumnRoles, graph: CloudGraph, logits: torch.Tensor) -> "ScoredGraph":
        xyz = torch.stack(SievedPoints.of(roles, graph.scaled.numpy(force=True))[:3], 1)
        return cls(xyz.numpy(), graph.edges.numpy(force=True), logits.numpy(force=True))

    def pieces(self, cut: float) -> np.ndarray:
        """(n,) each point's piece, from 0, after joining by the edges alone."""
        noise = np.full(len(self.xyz), NOISE)
        return join_pieces(noise, np.zeros(len(noise)), self.edges, self.logits, 1, cut, smallest=1)[0]


class PiecePairs(NamedTuple):
    """The (k,) pairs of pieces that share an edge, and their (k, `MERGE_FEATURES`) features."""

    smaller: np.ndarray
    larger: np.ndarray
    features: np.ndarray


def merge_network() -> MLP:
    """Untrained. From a pair's features to the logit that both pieces are of one cluster."""
    return MLP(MERGE_FEATURES, 64, 32, 1)


def merge_pieces(
    network: MLP, graph: ScoredGraph, cut: float, smallest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's label (n,) and its probability (n,). Two pieces merge if that is likelier than `cut`."""
    piece = graph.pieces(SURE_CUT)
    for _ in range(ROUNDS):
        smaller, larger, features = piece_pairs(graph, piece)
        score = network(torch.from_numpy(features).to(network.shift.device))[:, 0].numpy(force=True)
        size = np.bincount(piece)
        best = _best_of_each(len(size), smaller, larger, score)
        is_accepted = (score == best[larger]) | ((size[smaller] < TINY_PIECE) & (size[larger] >= TINY_PIECE))
        merges = (score > logit(cut)) & (score == best[smaller]) & is_accepted
        if not merges.any():
            break
        links = coo_array((merges[merges], (smaller[merges], larger[merges])), (len(size), len(size)))
        piece = connected_components(links, directed=False)[1][piece].astype(np.int64)
    labels = without_small(piece, smallest)
    return labels, best_edge_within(labels, graph.edges, graph.logits)


def piece_pairs(graph: ScoredGraph, piece: np.ndarray) -> PiecePairs:
    """For each point's (n,) `piece`. No feature changes under a rotation about z or a mirror."""
    size = np.bincount(piece)
    is_inside = piece[graph.edges[0]] == piece[graph.edges[1]]
    ends = graph.edges[:, ~is_inside]
    logits = graph.logits[~is_inside]
    rank = (size * len(size) + np.arange(len(size)))[piece[ends]]
    ends = np.where(rank[0] < rank[1], ends, ends[::-1])  # from the smaller piece to the larger

    # Each pair's edges become one run, with its likeliest edge first.
    pair = piece[ends[0]] * len(size) + piece[ends[1]]
    order = np.lexsort([-logits, pair])
    logits = logits[order]
    starts = np.flatnonzero(np.diff(pair[order], prepend=-1))
    count = np.diff(starts, append=len(order))
    support = np.add.reduceat(expit(logits), starts)
    mean = np.add.reduceat(logits, starts) / count
    contact = ends[:, order[starts]]
    both = piece[contact]

    all_support = np.bincount(both.ravel(), np.tile(support, 2), len(size))
    columns = [
        np.log(count),
        np.log(support + 0.01),
        mean,
        logits[starts],
        *np.log(size[both]),
        *(support / (all_support[both] + 0.1)),
        *(_best_of_each(len(size), both[0], both[1], mean)[both] - mean),
        *_geometry(graph.xyz, graph.edges[:, is_inside], piece, contact),
    ]
    return PiecePairs(both[0], both[1], np.stack(columns, 1, dtype=np.float32))


def _best_of_each(pieces: int, smaller: np.ndarray, larger: np.ndarray, score: np.ndarray) -> np.ndarray:
    best = np.full(pieces, -np.inf, score.dtype)
    np.maximum.at(best, np.r_[smaller, larger], np.tile(score, 2))
    return best


def _geometry(
    xyz: np.ndarray, inside: np.ndarray, piece: np.ndarray, contact: np.ndarray
) -> list[np.ndarray]:
    """How two pieces lie about the (2, k) points at which they touch. `inside` (2, m) are the edges within pieces.

    Averaging each point with its neighbours again and again draws a piece's end inwards along the piece, and hardly
    moves a point in its middle. So that step says whether a piece ends at the contact, and in which direction.
    """
    here, there = xyz[contact]
    gap, gap_length = _direction(there - here)
    columns = [np.log(gap_length), np.log(_direction(here[:, :2])[1])]

    every = np.arange(len(xyz))
    rows, others = np.concatenate([inside, inside[::-1], [every, every]], 1)
    averaging = csr_array((1 / np.bincount(rows)[rows], (rows, others)), (len(xyz), len(xyz)))
    views = []
    smoothed = xyz
    for steps in SMOOTHING_STEPS:
        for _ in range(steps):
            smoothed = averaging @ smoothed
        views.append(smoothed[contact])
    views.append(centroids(xyz, piece)[piece[contact]])

    for behind, ahead in views:
        arriving, arriving_length = _direction(here - behind)
        leaving, leaving_length = _direction(ahead - there)
        chord, chord_length = _direction(ahead - behind)
        kinks = (arriving - leaving, arriving - chord, leaving - chord, gap - chord)
        columns += [np.log(length + 1e-3) for length in (arriving_length, leaving_length, chord_length)]
        columns += [np.log(_direction(kink)[1] + 0.01) for kink in kinks]
        columns.append(np.log(np.abs(arriving[:, 2] - leaving[:, 2]) + 0.003))
    return columns


def _direction(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors (k, d), or 0 for no step, and the lengths (k,)."""
    length = np.sqrt(np.vecdot(steps, steps)) + 1e-5
    return steps / length[:, None], length
