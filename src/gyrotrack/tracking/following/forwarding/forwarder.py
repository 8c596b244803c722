"""The general pass's quick search: seeding and forwarding, one track at a time, and then a score for each.

It needs no graph, since each choice is made at once and a track's hits are then out of the way. That suits detectors
whose hits lie close to their tracks' paths. Where they do not, training takes the `Follower` in its place.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.launch import empty, run
from gyrotrack.kernels.segments import TooDense
from gyrotrack.nn.mlp import MLP, Features, sigmoid
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.building.tracks import TRACK_FEATURES, track_features
from gyrotrack.tracking.following.forwarding.choices import NEXT_HIT_INPUTS, PARTNER_INPUTS, FollowedHits
from gyrotrack.tracking.following.forwarding.perceptron import HIDDEN, CandidateLog, weights_of
from gyrotrack.tracking.following.forwarding.sweeps import (
    MAX_WORK,
    ROOM_PER_HIT,
    TOO_DENSE,
    SweepRules,
    SweepState,
    sweep_events,
)
from gyrotrack.tracking.following.forwarding.windows import FreeHits, Neighbourhoods
from gyrotrack.tracking.following.frame import ROWS, Frame
from gyrotrack.tracking.following.general import GeneralPass, VoxelledHits, above
from gyrotrack.tracking.following.seeding.cells import VoxelTree

TRACK_HIDDEN = (32, 16)


class ForwardingCuts(NamedTuple):
    """Besides the least logit of a `step` and the least probability that a track is `real`, the shape of the search.

    A window's angles are those by which the curve may miss a seed's third hit, and a later one.
    """

    step: float
    real: float
    reach: float  # hits that a curve spans
    third_across: float
    third_axial: float
    across: float
    axial: float


class Forwarder(GeneralPass):
    """`sweeps` has a row for each, with the columns that `sweeps.py` names."""

    def __init__(
        self,
        frame: Frame,
        tree: VoxelTree,
        neighbourhoods: Neighbourhoods,
        sweeps: Tensor,
        cuts: ForwardingCuts,
    ) -> None:
        super().__init__(frame, tree)
        self.neighbourhoods = neighbourhoods
        self.sweeps = sweeps
        self.cuts = cuts
        self.partner_scorer = MLP(PARTNER_INPUTS, HIDDEN, 1)
        self.next_hit_scorer = MLP(NEXT_HIT_INPUTS, HIDDEN, 1)
        self.track_scorer = MLP(TRACK_FEATURES, *TRACK_HIDDEN, 1)

    def forward(self, batch: VoxelledHits) -> Candidates:
        return above(self.scored(batch), self.cuts.real)

    def scored(self, batch: VoxelledHits) -> Candidates:
        found, features = self.candidates(batch)
        return found._replace(real=sigmoid(self.track_scorer(features)[:, 0]))

    def candidates(self, batch: VoxelledHits) -> tuple[Candidates, Features]:
        """All count as real. The features are the track scorer's."""
        pieces, _ = self.swept(batch)
        found = Candidates(
            pieces.starts, pieces.hit, sigmoid(pieces.logit), torch.ones(len(pieces.starts) - 1)
        )
        no_doublets = torch.zeros(batch.size + 1, dtype=torch.int32)
        return found, track_features(batch.hits, pieces, no_doublets, found, self.frame.traits)

    def swept(self, batch: VoxelledHits, logged: int = 0) -> tuple[Pieces, SweepState]:
        """For training, the state has up to so many of the candidates that each network was asked about."""
        cuts = self.cuts
        rules = SweepRules(
            self.neighbourhoods,
            self.sweeps,
            windows=torch.tensor([[cuts.third_across, cuts.third_axial], [cuts.across, cuts.axial]]),
            partner_weights=weights_of(self.partner_scorer),
            next_hit_weights=weights_of(self.next_hit_scorer),
            reach=int(cuts.reach),
            least_step=cuts.step,
            traits=self.frame.traits,
        )
        state = _new_state(batch.voxel, len(self.tree.cut), logged)
        room = ROOM_PER_HIT * batch.size
        found = Pieces(_integers(room // 3 + 1), _integers(room), _floats(room))
        count = run(sweep_events, found, state, batch.hits, batch.voxel, batch.key_starts, rules)
        if count == TOO_DENSE:
            raise TooDense(
                f"is too dense: it needs over {MAX_WORK:,} comparisons of hits, which is the limit"
            )
        total = int(found.starts[count])
        return Pieces(found.starts[: count + 1], found.hit[:total], found.logit[:total]), state


def _new_state(voxel: Tensor, voxels: int, logged: int) -> SweepState:
    """Tables of a fixed size are made from the hits' `voxel`, or an exported library would take them for constants."""
    hits = len(voxel)
    return SweepState(
        FreeHits(_floats(ROWS, hits), _integers(hits), voxel.new_zeros(voxels + 1)),
        FollowedHits(_integers(hits), _floats(hits), _floats(hits)),
        is_taken=torch.zeros(hits, dtype=torch.bool),
        last_trail=torch.zeros(hits, dtype=torch.int32),
        counters=voxel.new_zeros(2).long(),
        seeds=_integers(hits),
        in_window=_integers(hits + 1),
        partner=_integers(hits),
        partner_logit=_floats(hits),
        partner_log=CandidateLog.of(logged, PARTNER_INPUTS),
        next_hit_log=CandidateLog.of(logged, NEXT_HIT_INPUTS),
    )


def _integers(*shape: int) -> Tensor:
    return empty(shape, torch.int32)


def _floats(*shape: int) -> Tensor:
    return empty(shape, torch.float32)
