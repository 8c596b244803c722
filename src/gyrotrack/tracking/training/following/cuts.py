"""Choosing how boldly to join, and how likely a hit and a track must be, by the figures that experiments quote.

Where they are best depends on the detector. If tracks have three hits, one wrong hit makes a ghost, and it pays to be
strict. If only longer ones count, a doubtful hit may be what makes a track.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import TypeVar

import torch

from gyrotrack.core.events import NOISE
from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.segments import group
from gyrotrack.tracking.following.building.pieces import Pieces
from gyrotrack.tracking.following.building.tracks import resolve
from gyrotrack.tracking.following.follower import Follower, LearnedCuts
from gyrotrack.tracking.following.general import GeneralPass, above, logit_of
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.samples import LabelledBatch, StageBatches

MIN_PURITY = 0.7  # of a real track, as LHCb has it
MAX_REPEATED_SHARE = (
    0.25  # of a candidate's hits that a larger one of its particle may have, before it is a clone
)
BATCHES_FOR_CUTS = 12  # the held-out ones, made up with others: four numbers cannot overfit those
TRIED_JOINS = (0.7, 0.85, 0.5)
TRIED = (0.7, 0.55, 0.8, 0.4, 0.9, 0.25)  # of equally good cuts, the first is taken
SHORTEST_QUANTILE = 0.01  # tracks that are shorter than nearly all labelled particles do not count
# What each costs, in particles found.
GHOST_COST = 3.0
CLONE_COST = 0.3
MISSING_HITS_COST = 0.3  # for all of a particle's

Choice = TypeVar("Choice", int, float)


def choose_cuts(follower: Follower, some: Sequence[tuple[LabelledBatch, Pieces]]) -> None:
    """From batches with their chains: the merging first, and then the rest. Whatever the settings give is kept."""
    settings = follower.settings
    shortest = shortest_counted([labelled for labelled, _ in some])
    pairs = [follower.pairs(batch) for (batch, _), _ in some]
    doublets = [follower.doublets(batch, own) for ((batch, _), _), own in zip(some, pairs, strict=True)]

    def keep_best(
        merging: Iterable[tuple[float, int]], members: Sequence[float], reals: Sequence[float]
    ) -> None:
        merits: dict[LearnedCuts, float] = defaultdict(float)
        for (join, remerges), (number, ((batch, paths), chains)) in product(merging, enumerate(some)):
            follower.cuts = follower.cuts._replace(join=join, remerges=remerges)
            pieces = follower.remerged(
                batch, follower.all_joined(batch, chains, pairs[number]), pairs[number]
            )
            for member in members:
                follower.cuts = follower.cuts._replace(member=logit_of(member))
                found = follower.with_members(batch, pieces, doublets[number])
                found = follower.scored(batch, pieces, doublets[number], found)
                for real in reals:
                    merits[follower.cuts._replace(real=real)] += merit(above(found, real), paths, shortest)
        follower.cuts = max(merits, key=merits.__getitem__)

    members = either(settings.member, TRIED)
    reals = either(settings.real, TRIED)
    joins = [logit_of(join) for join in either(settings.join, TRIED_JOINS)]
    keep_best(product(joins, either(settings.remerges, (0, 1))), members[:1], reals[:1])
    keep_best([(follower.cuts.join, int(follower.cuts.remerges))], members, reals)


def either(given: Choice | None, tried: Sequence[Choice]) -> Sequence[Choice]:
    return tried if given is None else [given]


def _sizes(paths: TruePaths) -> torch.Tensor:
    return torch.bincount(paths.owners[paths.owners != NOISE], minlength=1)


def shortest_counted(some: Sequence[LabelledBatch]) -> int:
    sizes = torch.cat([_sizes(paths) for _, paths in some])
    return int(sizes[sizes > 0].float().quantile(SHORTEST_QUANTILE))


def merit_per_particle(search: GeneralPass, batches: StageBatches) -> float:
    """On the held-out events. A perfect search has 1."""
    shortest = shortest_counted([*batches.training, *batches.held_out][-BATCHES_FOR_CUTS:])
    particles = sum(int((_sizes(paths) >= shortest).sum()) for _, paths in batches.held_out)
    return sum(merit(search(batch), paths, shortest) for batch, paths in batches.held_out) / max(particles, 1)


def merit(candidates: Candidates, paths: TruePaths, shortest: int) -> float:
    """The particles found, less the costs."""
    tracks = resolve(len(paths.xyz), candidates)
    on_track = (tracks.labels != NOISE).nonzero()[:, 0]
    hit = torch.cat([on_track, tracks.shared_hit]).int()
    label = torch.cat([tracks.labels[on_track], tracks.shared_label]).int()
    order, starts = group(label, int(label.max()) + 1 if len(label) else 0)
    particle, purity = paths.majority(starts, hit[order], torch.ones(len(hit), dtype=torch.bool))
    counts = starts.diff() >= shortest
    is_real = counts & (purity > MIN_PURITY)
    sizes = _sizes(paths)
    right_hits = (purity * starts.diff())[is_real]
    best = torch.zeros(len(sizes)).scatter_reduce(0, particle[is_real].long(), right_hits, "amax")
    found = int((best > 0).sum())
    missing = float((1 - best / sizes)[best > 0].sum())
    ghosts = int((counts & ~is_real).sum())
    clones = int(is_real.sum()) - found
    return found - GHOST_COST * ghosts - CLONE_COST * clones - MISSING_HITS_COST * missing
