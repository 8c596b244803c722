"""Training the stages that build tracks out of pieces: the scorers of joins, of members and of whole tracks.

Each learns from what the stages before it really make, mistakes included. Their searches start wide, and are then
narrowed to where the trained network accepts anything.
"""

import math
from collections.abc import Callable

import torch
from msgspec import structs
from torch import Tensor

from gyrotrack.kernels.segments import owners, spans
from gyrotrack.tracking.following.building.ends import Tips, join_features, piece_ends
from gyrotrack.tracking.following.building.joins import far_joins, near_joins
from gyrotrack.tracking.following.building.members import HIT, OWN, PIECE, VIA, member_features, micrographs
from gyrotrack.tracking.following.building.pieces import Pieces, with_lone_hits
from gyrotrack.tracking.following.building.splits import inner_ends
from gyrotrack.tracking.following.building.tracks import MIN_HITS, first_claims, track_features
from gyrotrack.tracking.following.follower import Follower
from gyrotrack.tracking.following.general import VoxelledHits
from gyrotrack.tracking.training.following.cuts import (
    BATCHES_FOR_CUTS,
    MAX_REPEATED_SHARE,
    MIN_PURITY,
    choose_cuts,
)
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.samples import LabelledBatch, StageBatches, train_classifier

END_HITS = 12  # that say whose an end is
WHOLE_SHARE = 0.25
MAX_SAMPLES = 1_500_000
NARROWING = 0.7  # from one tolerance to the next
MAX_NARROWINGS = 14
KEPT_SHARE = 0.98  # of what the widest search finds
MIN_FAR_SHARE = 0.01  # of the pieces, that only a far join completes; fewer are not worth the search
SOME_BATCHES = 3


def train_builders(follower: Follower, batches: StageBatches) -> None:
    pieces: dict[int, Pieces] = {}  # of each batch, kept from one stage to the next
    every_batch = (*batches.training, *batches.held_out)
    for labelled in every_batch:
        doublets = follower.doublets(labelled.batch, follower.pairs(labelled.batch))
        triplets = follower.triplets(labelled.batch, doublets)
        pieces[id(labelled)] = follower.chains(labelled.batch, doublets, triplets)

    def pieces_of(labelled: LabelledBatch) -> Pieces:
        return pieces[id(labelled)]

    chains = [(each, pieces_of(each)) for each in every_batch[-BATCHES_FOR_CUTS:]]

    def advance(stage: Callable[[VoxelledHits, Pieces, Tensor], Pieces]) -> None:
        for labelled in every_batch:
            pieces[id(labelled)] = stage(labelled.batch, pieces_of(labelled), follower.pairs(labelled.batch))

    _train_joins(follower, batches.named("first joins"), pieces_of, 1)
    _narrow_joins(follower, batches, pieces_of)
    _train_joins(follower, batches.named("joins"), pieces_of, follower.settings.merge_rounds + 1)
    advance(follower.all_joined)
    _train_splits(follower, batches.named("splits"), pieces_of)
    advance(follower.remerged)
    _train_members(follower, batches.named("members"), pieces_of)
    _train_tracks(follower, batches.named("tracks"), pieces_of)
    choose_cuts(follower, chains)


def _particles(paths: TruePaths, pieces: Pieces) -> Tensor:
    """The particle that has most of each piece's hits, or -1."""
    particle, share = paths.majority(pieces.starts, pieces.hit, torch.ones(len(pieces.hit), dtype=torch.bool))
    return torch.where(share > 0.5, particle, -1)


def _particles_at(paths: TruePaths, tips: Tips) -> Tensor:
    """The same for the last hits of each end."""
    size = tips.size.clamp(max=END_HITS)
    is_odd = torch.arange(len(size)) % 2 == 1
    slots, starts = spans(torch.where(is_odd, tips.slot - size + 1, tips.slot), size)
    return _particles(paths, Pieces(starts, tips.hit[slots], tips.logit[slots]))


def _thinned(count: int, labelled: LabelledBatch, batches: StageBatches, parts: int = 1) -> Tensor:
    """Random rows, as many as this batch's share of `MAX_SAMPLES`."""
    most = int(MAX_SAMPLES * labelled.batch.size / batches.hits / parts)
    return torch.randperm(count, generator=torch.Generator().manual_seed(batches.context.seed))[:most]


def _train_joins(
    follower: Follower, batches: StageBatches, pieces_of: Callable[[LabelledBatch], Pieces], merge_rounds: int
) -> None:
    """Later rounds meet longer pieces, which only a network that has learned the first can make."""
    traits = follower.frame.traits

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        pairs = follower.pairs(batch)
        pieces = pieces_of(labelled)
        parts = []
        for merge_round in range(merge_rounds):
            if merge_round:
                pieces = follower.joined(batch, pieces, pairs, merge_round - 1)
            ends = piece_ends(batch.hits, with_lone_hits(pieces, batch.size), traits)
            joins = follower.possible_joins(batch, ends, pairs)
            joins = joins[_thinned(len(joins), labelled, batches, merge_rounds)]
            first, second = _particles_at(paths, ends.tips)[joins].T
            is_lone = ends.tips.size[joins[:, 1]] == 1
            has_hit = paths.belongs(ends.tips.hit[ends.tips.slot[joins[:, 1]]], first)
            is_true = torch.where(is_lone, has_hit, (first == second) & (first >= 0))
            parts.append((join_features(batch.hits, ends, joins, traits).table(), is_true))
        return [torch.cat(tables) for tables in zip(*parts, strict=True)]

    schedule = follower.settings.scorers
    if merge_rounds == 1:
        schedule = structs.replace(schedule, steps=schedule.steps // 2 + 1)
    train_classifier(follower.join_scorer, batches.sample(sample), schedule, batches.context)


def _narrowest(found: Callable[[float], int], widest: float) -> float:
    """The least tolerance at which nearly as much is `found` as at the widest, beyond what needs none."""
    wanted = KEPT_SHARE * found(widest) + (1 - KEPT_SHARE) * found(0.0)
    tolerance = widest
    for _ in range(MAX_NARROWINGS):
        if found(tolerance * NARROWING) < wanted:
            break
        tolerance *= NARROWING
    return tolerance


def _narrow_joins(
    follower: Follower, batches: StageBatches, pieces_of: Callable[[LabelledBatch], Pieces]
) -> None:
    traits = follower.frame.traits
    some = []
    for labelled in batches.training[:SOME_BATCHES]:
        batch = labelled.batch
        ends = piece_ends(batch.hits, with_lone_hits(pieces_of(labelled), batch.size), traits)
        some.append((batch, ends, follower.pairs(batch)))

    def joined_ends(near: float, far: float) -> int:
        """How many ends have a join that the network accepts."""
        total = 0
        for batch, ends, pairs in some:
            joins = near_joins(batch.hits, ends, pairs, near)
            if far:
                joins = torch.cat([joins, far_joins(batch.hits, ends, batch.event, batch.events, far)])
            logit = follower.join_scorer(join_features(batch.hits, ends, joins, traits))[:, 0]
            total += len(joins[logit > 0].unique())
        return total

    near = _narrowest(lambda tolerance: joined_ends(tolerance, 0.0), follower.cuts.near_join)
    by_near = joined_ends(near, 0.0)
    pieces = sum(int((ends.tips.size[0::2] >= MIN_HITS).sum()) for _, ends, _ in some)
    far = 0.0
    if joined_ends(near, follower.cuts.far_join) - by_near > 2 * MIN_FAR_SHARE * pieces:
        far = _narrowest(lambda tolerance: joined_ends(near, tolerance), follower.cuts.far_join)
    follower.cuts = follower.cuts._replace(near_join=near, far_join=far)


def _train_splits(
    follower: Follower, batches: StageBatches, pieces_of: Callable[[LabelledBatch], Pieces]
) -> None:
    """Places that need a cut are rare, so most of the others are left out."""
    traits = follower.frame.traits

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        ends, places = inner_ends(batch.hits, pieces_of(labelled), traits)
        first, second = _particles_at(paths, ends.tips)[places].T
        is_whole = first == second
        chance = torch.rand(len(places), generator=torch.Generator().manual_seed(batches.context.seed))
        is_kept = (first >= 0) & (second >= 0) & (~is_whole | (chance < WHOLE_SHARE))
        return [join_features(batch.hits, ends, places[is_kept], traits).table(), is_whole[is_kept]]

    schedule = structs.replace(follower.settings.scorers, steps=follower.settings.scorers.steps // 2 + 1)
    train_classifier(
        follower.split_scorer, batches.sample(sample), schedule, batches.context, math.log(WHOLE_SHARE)
    )


def _train_members(
    follower: Follower, batches: StageBatches, pieces_of: Callable[[LabelledBatch], Pieces]
) -> None:
    """Only pieces that are mostly one particle's teach it. Whether a piece is real is for the next network to say."""
    traits = follower.frame.traits

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        pieces = pieces_of(labelled)
        doublets = follower.doublets(batch, follower.pairs(batch))
        members = micrographs(batch.hits, pieces, doublets, follower.cuts.near_member, traits)
        particle = _particles(paths, pieces)
        members = members[particle[members[:, PIECE]] >= 0]
        members = members[_thinned(len(members), labelled, batches)]
        features = member_features(batch.hits, pieces, members, doublets, traits)
        return [features.table(), paths.belongs(members[:, HIT], particle[members[:, PIECE]])]

    train_classifier(
        follower.member_scorer, batches.sample(sample), follower.settings.scorers, batches.context
    )
    some = [
        (each.batch, pieces_of(each), follower.doublets(each.batch, follower.pairs(each.batch)))
        for each in batches.training[:SOME_BATCHES]
    ]

    def taken_in(tolerance: float) -> int:
        total = 0
        for batch, pieces, doublets in some:
            members = micrographs(batch.hits, pieces, doublets, tolerance, traits)
            members = members[members[:, VIA] != OWN]
            total += int(
                (
                    follower.member_scorer(member_features(batch.hits, pieces, members, doublets, traits)) > 0
                ).sum()
            )
        return total

    follower.cuts = follower.cuts._replace(near_member=_narrowest(taken_in, follower.cuts.near_member))


def _train_tracks(
    follower: Follower, batches: StageBatches, pieces_of: Callable[[LabelledBatch], Pieces]
) -> None:
    settings = follower.settings

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        pieces = pieces_of(labelled)
        doublets = follower.doublets(batch, follower.pairs(batch))
        found = follower.with_members(batch, pieces, doublets)
        is_likely = found.member > 0
        particle, purity = paths.majority(found.starts, found.point, is_likely)
        particle[purity <= MIN_PURITY] = -1

        # A candidate is a clone if a larger one of the same particle has many of its hits.
        candidate = owners(found.starts)[is_likely].long()
        rival = first_claims(batch.size, found)[found.point[is_likely]]
        repeats = (rival != candidate) & (particle[rival] == particle[candidate])
        hits = torch.bincount(candidate, minlength=len(particle))
        is_clone = torch.bincount(candidate[repeats], minlength=len(particle)) > MAX_REPEATED_SHARE * hits
        features = track_features(batch.hits, pieces, doublets.starts, found, follower.frame.traits)
        return [features.table()[hits >= MIN_HITS], ((particle >= 0) & ~is_clone)[hits >= MIN_HITS]]

    # There are few fakes to learn from, and a longer training would get them by heart.
    schedule = structs.replace(settings.scorers, steps=settings.scorers.steps // 4 + 1)
    train_classifier(follower.track_scorer, batches.sample(sample), schedule, batches.context)
