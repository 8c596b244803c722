"""The general pass: pairs, doublets, triplets, the GNN, pieces, joins, members and tracks.

It is HyperTrack's chain with nothing assumed of the detector. The voxels say which hits may follow one another, a
GNN finds the triplets that are real, and those chain into pieces. Pieces are joined across gaps, and each then
chooses its members from a micro-graph. Training calls the same stages, one more at a time.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.launch import Array
from gyrotrack.kernels.segments import group, starts_of_keys, where
from gyrotrack.nn.mlp import MLP, sigmoid
from gyrotrack.tracking.following.building.joins import (
    JOIN_FEATURES,
    PieceEnds,
    far_joins,
    join_features,
    join_order,
    near_joins,
    piece_ends,
)
from gyrotrack.tracking.following.building.members import (
    HIT,
    MEMBER_FEATURES,
    PIECE,
    member_features,
    micrographs,
)
from gyrotrack.tracking.following.building.pieces import (
    Pieces,
    doublets_as_pieces,
    join,
    side_by_side,
    with_lone_hits,
)
from gyrotrack.tracking.following.building.tracks import TRACK_FEATURES, track_features
from gyrotrack.tracking.following.frame import Frame
from gyrotrack.tracking.following.seeding.cells import VoxelRuns, VoxelTree, linked_pairs, voxels_of
from gyrotrack.tracking.following.seeding.features import (
    PAIR_FEATURES,
    SEED_FEATURES,
    pair_features,
    seed_features,
    seed_nodes,
)
from gyrotrack.tracking.following.seeding.gnn import SeedGNN, SeedGraph
from gyrotrack.tracking.following.seeding.seeds import (
    DOUBLET_OUTPUTS,
    FIRST_END,
    LOGIT,
    Doublets,
    gated_triplets,
)
from gyrotrack.tracking.following.settings import FollowerSettings


class Cloud(NamedTuple):
    """A batch's table of `hits`, sorted by event and voxel. `point` (n,) is where each stood before."""

    hits: Array
    point: Array
    voxel: Array
    event: Array
    events: int
    key_starts: Array

    @property
    def size(self) -> int:
        return len(self.point)


class LearnedCuts(NamedTuple):
    """The least logit of a doublet and of a triplet, and the widest angle by which a curve may miss."""

    doublet: float
    triplet: float
    near_join: float
    far_join: float  # 0 where far joins are of no use
    member: float


class Follower(nn.Module):
    """The networks, with the frame and the voxels that they were trained in."""

    def __init__(
        self, settings: FollowerSettings, frame: Frame, tree: VoxelTree, links: VoxelRuns, cuts: LearnedCuts
    ) -> None:
        super().__init__()
        self.settings = settings
        self.frame = frame
        self.tree = tree
        self.links = links
        self.cuts = cuts
        self.boxes = nn.Buffer(torch.zeros(2, 3, len(tree.cut)))  # around each voxel's training hits
        self.doublet_filter = MLP(PAIR_FEATURES, *settings.doublet_hidden, DOUBLET_OUTPUTS)
        self.triplet_filter = MLP(SEED_FEATURES, *settings.triplet_hidden, 1)
        self.gnn = SeedGNN(SEED_FEATURES + 3 * len(frame.centre), settings)
        self.join_scorer = MLP(JOIN_FEATURES, *settings.scorer_hidden, 1)
        self.member_scorer = MLP(MEMBER_FEATURES, *settings.scorer_hidden, 1)
        self.track_scorer = MLP(TRACK_FEATURES, *settings.scorer_hidden, 1)

    def forward(self, cloud: Cloud) -> Candidates:
        """Possible tracks, as lists of the cloud's hits."""
        pairs = self.pairs(cloud)
        doublets = self.doublets(cloud, pairs)
        pieces = self.chains(cloud, doublets, self.triplets(cloud, doublets))
        for _ in range(self.settings.joinings):
            pieces = self.joined(cloud, pieces, pairs)
        return self.scored(cloud, pieces, doublets, self.with_members(cloud, pieces, doublets))

    def cloud(self, xyz: Tensor, extra: Tensor, event: Tensor, events: int) -> Cloud:
        """From (n, 3) positions in mm, their (n, k) extra inputs, and each one's event, which rises."""
        hits = self.frame.place(xyz, extra)
        voxel = voxels_of(hits, self.tree)
        voxels = len(self.tree.cut)
        point, key_starts = group(event * voxels + voxel, events * voxels)
        return Cloud(
            hits.index_select(1, point), point, voxel.index_select(0, point), event, events, key_starts
        )

    def pairs(self, cloud: Cloud) -> Tensor:
        key = cloud.event * len(self.tree.cut) + cloud.voxel
        return linked_pairs(cloud.hits, key, cloud.key_starts, self.links, self.frame.traits)

    def doublets(self, cloud: Cloud, pairs: Tensor) -> Doublets:
        answers = self.doublet_filter(pair_features(cloud.hits, pairs, self.frame.traits))
        kept = where(answers[:, LOGIT] > self.cuts.doublet)
        return Doublets.of(pairs.index_select(0, kept), answers.index_select(0, kept), cloud.size)

    def triplets(self, cloud: Cloud, doublets: Doublets) -> Tensor:
        triplets = gated_triplets(cloud.hits, doublets, self.frame.traits)
        logit = self.triplet_filter(seed_features(cloud.hits, triplets, doublets, self.frame.traits))
        return triplets.index_select(0, where(logit[:, 0] > self.cuts.triplet))

    def chains(self, cloud: Cloud, doublets: Doublets, triplets: Tensor) -> Pieces:
        """Doublets are chained along the likeliest triplets first.

        Where two particles part after sharing their hits, a chain takes one branch. If that leaves the other's
        doublet in no chain, its triplet becomes a piece by itself.
        """
        nodes = seed_nodes(cloud.hits, triplets, doublets, self.frame.traits)
        logit = self.gnn(nodes, SeedGraph.of(triplets, cloud.size, len(doublets.hit)))
        likely = where(logit > _logit(self.settings.chain))
        logit = logit.index_select(0, likely)
        ends = triplets[:, FIRST_END:].index_select(0, likely)
        order = logit.argsort(descending=True, stable=True)
        steps = doublets_as_pieces(doublets.hit)
        chains, is_alone = join(steps, ends, logit, order, cloud.size)
        is_branch = is_alone.index_select(0, ends[:, 0] // 2) | is_alone.index_select(0, ends[:, 1] // 2)
        order = order.index_select(0, where(is_branch.index_select(0, order)))
        branches, _ = join(steps, ends, logit, order, cloud.size)
        return side_by_side(chains, branches)

    def possible_joins(self, cloud: Cloud, ends: PieceEnds, pairs: Tensor) -> Tensor:
        near = near_joins(cloud.hits, ends, pairs, self.cuts.near_join)
        if not self.cuts.far_join:
            return near
        return torch.cat([near, far_joins(cloud.hits, ends, cloud.event, cloud.events, self.cuts.far_join)])

    def joined(self, cloud: Cloud, pieces: Pieces, pairs: Tensor) -> Pieces:
        pieces = with_lone_hits(pieces, cloud.size)
        ends = piece_ends(cloud.hits, pieces, self.frame.traits)
        joins = self.possible_joins(cloud, ends, pairs)
        logit = self.join_scorer(join_features(cloud.hits, ends, joins, self.frame.traits))[:, 0]
        likely = where(logit > _logit(self.settings.join))
        joins = joins.index_select(0, likely)
        logit = logit.index_select(0, likely)
        return join(pieces, joins, logit, join_order(cloud.hits, pieces, joins, logit), cloud.size)[0]

    def with_members(self, cloud: Cloud, pieces: Pieces, doublets: Doublets) -> Candidates:
        """A candidate for each piece. All are taken as real."""
        members = micrographs(cloud.hits, pieces, doublets, self.cuts.member, self.frame.traits)
        logit = self.member_scorer(member_features(cloud.hits, pieces, members, doublets, self.frame.traits))
        count = len(pieces.starts) - 1
        starts = starts_of_keys(members[:, PIECE].contiguous(), count)
        return Candidates(starts, members[:, HIT].contiguous(), sigmoid(logit[:, 0]), torch.ones(count))

    def scored(self, cloud: Cloud, pieces: Pieces, doublets: Doublets, found: Candidates) -> Candidates:
        features = track_features(
            cloud.hits, pieces, doublets, found, self.settings.member, self.frame.traits
        )
        return found._replace(real=sigmoid(self.track_scorer(features)[:, 0]))


def _logit(probability: float) -> float:
    bounded = min(max(probability, 1e-9), 1 - 1e-9)
    return math.log(bounded / (1 - bounded))
