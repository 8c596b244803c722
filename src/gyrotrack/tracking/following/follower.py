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
from gyrotrack.tracking.following.building.ends import JOIN_FEATURES, PieceEnds, join_features, piece_ends
from gyrotrack.tracking.following.building.joins import far_joins, join_order, near_joins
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
    lone_triplets,
    side_by_side,
    with_lone_hits,
)
from gyrotrack.tracking.following.building.splits import inner_ends, split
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
from gyrotrack.tracking.following.seeding.gnn import IN_A_ROW, TOGETHER, SeedGNN, SeedGraph
from gyrotrack.tracking.following.seeding.seeds import (
    FIRST_END,
    DoubletEnds,
    gated_triplets,
)
from gyrotrack.tracking.following.settings import FollowerSettings

# Added to the least logit of a join: for each joining before the last, and at most for the shorter piece's hits.
EARLY_CAUTION = 1.0
STAKE_CAUTION = 0.7
MOST_AT_STAKE = 12
# One wrong hit can make a short track a ghost, but hardly harms a long one, whose least member logit is lower.
LONG_TRACK = 24
LONG_TRACK_LENIENCE = 2.0


class VoxelledHits(NamedTuple):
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
    """The least logit of a doublet, a triplet, a second branch, a join and a member.

    Those named near or far are the widest angle by which a curve may miss.
    """

    doublet: float
    gate: float  # is added to the gate network's answers
    triplet: float
    branch: float
    join: float
    mendings: float
    near_join: float
    far_join: float  # 0 where far joins are of no use
    near_member: float
    member: float
    real: float  # the least probability of a track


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
        self.doublet_filter = MLP(PAIR_FEATURES, *settings.doublet_hidden, 1)
        self.gates = MLP(PAIR_FEATURES, *settings.doublet_hidden, 2)
        self.triplet_filter = MLP(SEED_FEATURES, *settings.triplet_hidden, 1)
        self.gnn = SeedGNN(SEED_FEATURES + 3 * len(frame.centre), settings)
        self.join_scorer = MLP(JOIN_FEATURES, *settings.scorer_hidden, 1)
        self.split_scorer = MLP(JOIN_FEATURES, *settings.scorer_hidden, 1)
        self.member_scorer = MLP(MEMBER_FEATURES, *settings.scorer_hidden, 1)
        self.track_scorer = MLP(TRACK_FEATURES, *settings.scorer_hidden, 1)

    def forward(self, cloud: VoxelledHits) -> Candidates:
        """Possible tracks, as lists of the cloud's hits."""
        pairs = self.pairs(cloud)
        doublets = self.doublets(cloud, pairs)
        pieces = self.chains(cloud, doublets, self.triplets(cloud, doublets))
        pieces = self.mended(cloud, self.all_joined(cloud, pieces, pairs), pairs)
        return self.scored(cloud, pieces, doublets, self.with_members(cloud, pieces, doublets))

    def cloud(self, xyz: Tensor, extra: Tensor, event: Tensor, events: int) -> VoxelledHits:
        """From (n, 3) positions in mm, their (n, k) extra inputs, and each one's event, which rises."""
        hits = self.frame.place(xyz, extra)
        voxel = voxels_of(hits, self.tree)
        voxels = len(self.tree.cut)
        point, key_starts = group(event * voxels + voxel, events * voxels)
        return VoxelledHits(
            hits.index_select(1, point), point, voxel.index_select(0, point), event, events, key_starts
        )

    def pairs(self, cloud: VoxelledHits) -> Tensor:
        key = cloud.event * len(self.tree.cut) + cloud.voxel
        return linked_pairs(cloud.hits, key, cloud.key_starts, self.links, self.frame.traits)

    def doublets(self, cloud: VoxelledHits, pairs: Tensor) -> DoubletEnds:
        logit = self.doublet_filter(pair_features(cloud.hits, pairs, self.frame.traits))[:, 0]
        kept = where(logit > self.cuts.doublet)
        return DoubletEnds.of(pairs.index_select(0, kept), logit.index_select(0, kept), cloud.size)

    def gates_of(self, cloud: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        return (
            self.gates(pair_features(cloud.hits, doublets.hit.view(-1, 2), self.frame.traits))
            + self.cuts.gate
        )

    def gated(self, cloud: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        return gated_triplets(cloud.hits, doublets, self.gates_of(cloud, doublets), self.frame.traits)

    def triplets(self, cloud: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        triplets = self.gated(cloud, doublets)
        logit = self.triplet_filter(seed_features(cloud.hits, triplets, doublets, self.frame.traits))
        return triplets.index_select(0, where(logit[:, 0] > self.cuts.triplet))

    def chains(self, cloud: VoxelledHits, doublets: DoubletEnds, triplets: Tensor) -> Pieces:
        """Doublets are chained along the triplets that are sure, the likeliest first.

        Three hits are too few to tell which way a track leaves a crossing, so a doubtful triplet is not chained. It
        becomes a piece by itself, and the joins decide.
        """
        nodes = seed_nodes(cloud.hits, triplets, doublets, self.frame.traits)
        logits = self.gnn(nodes, SeedGraph.of(triplets, cloud.size, len(doublets.hit)))
        in_a_row = logits[:, IN_A_ROW]
        likely = where(in_a_row > logit_of(self.settings.seed))
        likely = likely.index_select(
            0, in_a_row.index_select(0, likely).argsort(descending=True, stable=True)
        )
        together = logits[:, TOGETHER].index_select(0, likely)
        triplets = triplets.index_select(0, likely)
        sure = where(together > logit_of(self.settings.chain))
        ends = triplets[:, FIRST_END:].contiguous()
        chains = join(doublets_as_pieces(doublets.hit), ends, together, sure.long(), cloud.size)
        return side_by_side(chains, lone_triplets(triplets, together, self.cuts.branch, chains, cloud.size))

    def possible_joins(
        self, cloud: VoxelledHits, ends: PieceEnds, pairs: Tensor, with_far: bool = True
    ) -> Tensor:
        near = near_joins(cloud.hits, ends, pairs, self.cuts.near_join)
        if not (with_far and self.cuts.far_join):
            return near
        return torch.cat([near, far_joins(cloud.hits, ends, cloud.event, cloud.events, self.cuts.far_join)])

    def joined(self, cloud: VoxelledHits, pieces: Pieces, pairs: Tensor, joining: int) -> Pieces:
        """Early joinings make only the surest joins, so that the doubtful ones are judged on longer pieces.

        A wrong join of two long pieces spoils two tracks, and so needs more certainty than taking in one hit.
        """
        pieces = with_lone_hits(pieces, cloud.size)
        ends = piece_ends(cloud.hits, pieces, self.frame.traits)
        is_crowded = joining == 0 and self.settings.joinings > 1  # with ends, most of which will join nearby
        joins = self.possible_joins(cloud, ends, pairs, with_far=not is_crowded)
        logit = self.join_scorer(join_features(cloud.hits, ends, joins, self.frame.traits))[:, 0]
        at_stake = (
            ends.tips.size.index_select(0, joins[:, 1]).clamp(max=MOST_AT_STAKE).float() / MOST_AT_STAKE
        )
        caution = EARLY_CAUTION * (self.settings.joinings - 1 - joining)
        likely = where(logit > self.cuts.join + caution + STAKE_CAUTION * at_stake)
        joins = joins.index_select(0, likely)
        logit = logit.index_select(0, likely)
        return join(pieces, joins, logit, join_order(cloud.hits, ends.tips, joins, logit), cloud.size)

    def all_joined(self, cloud: VoxelledHits, pieces: Pieces, pairs: Tensor) -> Pieces:
        for joining in range(self.settings.joinings):
            pieces = self.joined(cloud, pieces, pairs, joining)
        return pieces

    def parted(self, cloud: VoxelledHits, pieces: Pieces) -> Pieces:
        """Cut wherever a piece passes from one particle to another."""
        ends, places = inner_ends(cloud.hits, pieces, self.frame.traits)
        logit = self.split_scorer(join_features(cloud.hits, ends, places, self.frame.traits))[:, 0]
        return split(pieces, ends, logit, logit_of(self.settings.split))

    def mended(self, cloud: VoxelledHits, pieces: Pieces, pairs: Tensor) -> Pieces:
        """Joined pieces are cut, and the parts may then find their own."""
        pieces = self.parted(cloud, pieces)
        for _ in range(int(self.cuts.mendings)):
            pieces = self.parted(cloud, self.all_joined(cloud, pieces, pairs))
        return pieces

    def with_members(self, cloud: VoxelledHits, pieces: Pieces, doublets: DoubletEnds) -> Candidates:
        """A candidate for each piece, in which a hit that does not belong has the probability 0. All count as real."""
        members = micrographs(cloud.hits, pieces, doublets, self.cuts.near_member, self.frame.traits)
        logit = self.member_scorer(member_features(cloud.hits, pieces, members, doublets, self.frame.traits))[
            :, 0
        ]
        piece = members[:, PIECE].contiguous()
        size = pieces.starts.diff().index_select(0, piece).clamp(max=LONG_TRACK).float()
        least = self.cuts.member - LONG_TRACK_LENIENCE * size / LONG_TRACK
        probability = sigmoid(logit).masked_fill(logit <= least, 0)
        count = len(pieces.starts) - 1
        return Candidates(
            starts_of_keys(piece, count), members[:, HIT].contiguous(), probability, torch.ones(count)
        )

    def scored(
        self, cloud: VoxelledHits, pieces: Pieces, doublets: DoubletEnds, found: Candidates
    ) -> Candidates:
        features = track_features(cloud.hits, pieces, doublets, found, self.frame.traits)
        return found._replace(real=sigmoid(self.track_scorer(features)[:, 0]))


def logit_of(probability: float) -> float:
    bounded = min(max(probability, 1e-9), 1 - 1e-9)
    return math.log(bounded / (1 - bounded))
