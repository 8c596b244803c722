"""The general pass's graph search: pairs, doublets, triplets, the GNN, pieces, joins, members and tracks.

It is HyperTrack's chain with nothing assumed of the detector. The voxels say which hits may follow one another, a
GNN finds the triplets that are real, and those chain into pieces. Pieces are joined across gaps, and each then
chooses its members from a micro-graph. Training calls the same stages, one more at a time.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.segments import starts_of_keys, where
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
from gyrotrack.tracking.following.general import GeneralPass, VoxelledHits, above, logit_of
from gyrotrack.tracking.following.seeding.cells import VoxelRuns, VoxelTree, linked_pairs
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

# Added to the least logit of a join: for each merge round before the last, and at most for the shorter piece's hits.
EARLY_CAUTION = 1.0
STAKE_CAUTION = 0.7
MOST_AT_STAKE = 12
# One wrong hit can make a short track a ghost, but hardly harms a long one, whose least member logit is lower.
LONG_TRACK = 24
LONG_TRACK_LENIENCE = 2.0


class LearnedCuts(NamedTuple):
    """The least logit of a doublet, a triplet, a second branch, a join and a member.

    Those named near or far are the widest angle by which a curve may miss.
    """

    doublet: float
    gate: float  # is added to the gate network's answers
    triplet: float
    branch: float
    join: float
    remerges: float
    near_join: float
    far_join: float  # 0 where far joins are of no use
    near_member: float
    member: float
    real: float  # the least probability of a track


class Follower(GeneralPass):
    def __init__(
        self, settings: FollowerSettings, frame: Frame, tree: VoxelTree, links: VoxelRuns, cuts: LearnedCuts
    ) -> None:
        super().__init__(frame, tree)
        self.settings = settings
        self.links = links
        self.cuts = cuts
        self.doublet_filter = MLP(PAIR_FEATURES, *settings.doublet_hidden, 1)
        self.gates = MLP(PAIR_FEATURES, *settings.doublet_hidden, 2)
        self.triplet_filter = MLP(SEED_FEATURES, *settings.triplet_hidden, 1)
        self.gnn = SeedGNN(SEED_FEATURES + 3 * len(frame.centre), settings)
        self.join_scorer = MLP(JOIN_FEATURES, *settings.scorer_hidden, 1)
        self.split_scorer = MLP(JOIN_FEATURES, *settings.scorer_hidden, 1)
        self.member_scorer = MLP(MEMBER_FEATURES, *settings.scorer_hidden, 1)
        self.track_scorer = MLP(TRACK_FEATURES, *settings.scorer_hidden, 1)

    def forward(self, batch: VoxelledHits) -> Candidates:
        pairs = self.pairs(batch)
        doublets = self.doublets(batch, pairs)
        pieces = self.chains(batch, doublets, self.triplets(batch, doublets))
        pieces = self.remerged(batch, self.all_joined(batch, pieces, pairs), pairs)
        found = self.scored(batch, pieces, doublets, self.with_members(batch, pieces, doublets))
        return above(found, self.cuts.real)

    def pairs(self, batch: VoxelledHits) -> Tensor:
        key = batch.event * len(self.tree.cut) + batch.voxel
        return linked_pairs(batch.hits, key, batch.key_starts, self.links, self.frame.traits)

    def doublets(self, batch: VoxelledHits, pairs: Tensor) -> DoubletEnds:
        logit = self.doublet_filter(pair_features(batch.hits, pairs, self.frame.traits))[:, 0]
        kept = where(logit > self.cuts.doublet)
        return DoubletEnds.of(pairs.index_select(0, kept), logit.index_select(0, kept), batch.size)

    def gates_of(self, batch: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        return (
            self.gates(pair_features(batch.hits, doublets.hit.view(-1, 2), self.frame.traits))
            + self.cuts.gate
        )

    def gated(self, batch: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        return gated_triplets(batch.hits, doublets, self.gates_of(batch, doublets), self.frame.traits)

    def triplets(self, batch: VoxelledHits, doublets: DoubletEnds) -> Tensor:
        triplets = self.gated(batch, doublets)
        logit = self.triplet_filter(seed_features(batch.hits, triplets, doublets, self.frame.traits))
        return triplets.index_select(0, where(logit[:, 0] > self.cuts.triplet))

    def chains(self, batch: VoxelledHits, doublets: DoubletEnds, triplets: Tensor) -> Pieces:
        """Doublets are chained along the triplets that are sure, the likeliest first.

        Three hits are too few to tell which way a track leaves a crossing, so a doubtful triplet is not chained. It
        becomes a piece by itself, and the joins decide.
        """
        nodes = seed_nodes(batch.hits, triplets, doublets, self.frame.traits)
        logits = self.gnn(nodes, SeedGraph.of(triplets, batch.size, len(doublets.hit)))
        in_a_row = logits[:, IN_A_ROW]
        likely = where(in_a_row > logit_of(self.settings.seed))
        likely = likely.index_select(
            0, in_a_row.index_select(0, likely).argsort(descending=True, stable=True)
        )
        together = logits[:, TOGETHER].index_select(0, likely)
        triplets = triplets.index_select(0, likely)
        sure = where(together > logit_of(self.settings.chain))
        ends = triplets[:, FIRST_END:].contiguous()
        chains = join(doublets_as_pieces(doublets.hit), ends, together, sure.long(), batch.size)
        return side_by_side(chains, lone_triplets(triplets, together, self.cuts.branch, chains, batch.size))

    def possible_joins(
        self, batch: VoxelledHits, ends: PieceEnds, pairs: Tensor, with_far: bool = True
    ) -> Tensor:
        near = near_joins(batch.hits, ends, pairs, self.cuts.near_join)
        if not (with_far and self.cuts.far_join):
            return near
        return torch.cat([near, far_joins(batch.hits, ends, batch.event, batch.events, self.cuts.far_join)])

    def joined(self, batch: VoxelledHits, pieces: Pieces, pairs: Tensor, merge_round: int) -> Pieces:
        """Early rounds make only the surest joins, so that the doubtful ones are judged on longer pieces.

        A wrong join of two long pieces spoils two tracks, and so needs more certainty than taking in one hit.
        """
        pieces = with_lone_hits(pieces, batch.size)
        ends = piece_ends(batch.hits, pieces, self.frame.traits)
        # At first there are many ends, most of which will join nearby.
        is_crowded = merge_round == 0 and self.settings.merge_rounds > 1
        joins = self.possible_joins(batch, ends, pairs, with_far=not is_crowded)
        logit = self.join_scorer(join_features(batch.hits, ends, joins, self.frame.traits))[:, 0]
        at_stake = (
            ends.tips.size.index_select(0, joins[:, 1]).clamp(max=MOST_AT_STAKE).float() / MOST_AT_STAKE
        )
        caution = EARLY_CAUTION * (self.settings.merge_rounds - 1 - merge_round)
        likely = where(logit > self.cuts.join + caution + STAKE_CAUTION * at_stake)
        joins = joins.index_select(0, likely)
        logit = logit.index_select(0, likely)
        return join(pieces, joins, logit, join_order(batch.hits, ends.tips, joins, logit), batch.size)

    def all_joined(self, batch: VoxelledHits, pieces: Pieces, pairs: Tensor) -> Pieces:
        for merge_round in range(self.settings.merge_rounds):
            pieces = self.joined(batch, pieces, pairs, merge_round)
        return pieces

    def parted(self, batch: VoxelledHits, pieces: Pieces) -> Pieces:
        """Cut wherever a piece passes from one particle to another."""
        ends, places = inner_ends(batch.hits, pieces, self.frame.traits)
        logit = self.split_scorer(join_features(batch.hits, ends, places, self.frame.traits))[:, 0]
        return split(pieces, ends, logit, logit_of(self.settings.split))

    def remerged(self, batch: VoxelledHits, pieces: Pieces, pairs: Tensor) -> Pieces:
        """Joined pieces are cut, and the parts may then find their own."""
        pieces = self.parted(batch, pieces)
        for _ in range(int(self.cuts.remerges)):
            pieces = self.parted(batch, self.all_joined(batch, pieces, pairs))
        return pieces

    def with_members(self, batch: VoxelledHits, pieces: Pieces, doublets: DoubletEnds) -> Candidates:
        """A candidate for each piece, in which a hit that does not belong has the probability 0. All count as real."""
        members = micrographs(batch.hits, pieces, doublets, self.cuts.near_member, self.frame.traits)
        logit = self.member_scorer(member_features(batch.hits, pieces, members, doublets, self.frame.traits))[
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
        self, batch: VoxelledHits, pieces: Pieces, doublets: DoubletEnds, found: Candidates
    ) -> Candidates:
        features = track_features(batch.hits, pieces, doublets.starts, found, self.frame.traits)
        return found._replace(real=sigmoid(self.track_scorer(features)[:, 0]))
