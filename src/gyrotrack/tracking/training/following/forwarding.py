"""Training the quick search on its own choices.

What a network is asked depends on what was chosen before. So the search is run, the networks learn from all the
candidates that it met, and it is run again. At first it finds nothing, then triplets, and then whole tracks, which
take their hits. Its windows start wide, and close in on the hits that the network would accept.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
import torch
from msgspec import structs
from torch import Tensor

from gyrotrack.core.settings import Schedule
from gyrotrack.hypertrack.assignment import Candidates
from gyrotrack.kernels.segments import owners
from gyrotrack.tracking.following.building.tracks import first_claims
from gyrotrack.tracking.following.forwarding.choices import NextHitFeatures, TipContext
from gyrotrack.tracking.following.forwarding.forwarder import Forwarder, ForwardingCuts
from gyrotrack.tracking.following.forwarding.perceptron import LOGGED_HITS, CandidateLog
from gyrotrack.tracking.following.forwarding.sweeps import IMPACT, LEAST_THIRD
from gyrotrack.tracking.following.frame import Frame, T
from gyrotrack.tracking.following.general import above, logit_of
from gyrotrack.tracking.following.settings import FollowerSettings, ForwardingSettings
from gyrotrack.tracking.training.following.cuts import (
    BATCHES_FOR_CUTS,
    CLONE_COST,
    GHOST_COST,
    MAX_REPEATED_SHARE,
    MIN_PURITY,
    TRIED,
    either,
    merit,
    shortest_counted,
)
from gyrotrack.tracking.training.following.neighbourhoods import impact_of, learn_neighbourhoods
from gyrotrack.tracking.training.following.paths import TruePaths
from gyrotrack.tracking.training.following.samples import LabelledBatch, StageBatches, train_classifier
from gyrotrack.tracking.training.following.voxels import MAX_VOXELS, MIN_VOXELS, grow_tree, voxel_boxes
from gyrotrack.training.loop import seeded

HITS_PER_VOXEL = 2.0  # in one event
TRAINING_HITS_PER_VOXEL = 200.0
SMALL_EVENT = (
    1000  # hits. Smaller ones get as many voxels, which the guard needs to know the detector's shape
)
NO_STEP = 9.0  # a logit that keeps untrained networks to triplets
WIDEST_RAD = 0.1
WINDOW_MARGIN = 1.3  # lets a window grow again, since only the hits inside it were counted
LATER_MISSES = 0.1  # of a third hit's: a lost seed has other hits to begin from, but a track would break
FEWEST_FOR_WINDOW = 100
REACH_SHARE = 0.3  # of a usual particle's hits
MOST_REACH = 10
LOGGED_PER_HIT = 40
MAX_SAMPLES = 1_500_000
# The batches and the share of the steps for each round before the last, which has them all.
EARLY_ROUNDS = ((2, 0.05), (2, 0.07), (3, 0.07), (8, 0.15))
RATE_FACTOR = 2.0  # such small networks learn best faster than the graph search's scorers
TRIED_STEPS = (0.67, 0.5, 0.3, 0.1)
# The strictest cut on a step is taken that loses no more of the merit. It parts a particle from its decay's products,
# which is worth more to physics than the merit says, since those are long tracks.
STEP_TOLERANCE = 0.004


def new_forwarder(
    events: Sequence[TruePaths], frame: Frame, settings: ForwardingSettings, voxels: int | None, seed: int
) -> Forwarder:
    """With its voxels and their neighbourhoods learned, and its networks not yet."""
    paths = TruePaths.joined(events)
    hits = frame.place(paths.xyz, paths.extra)
    count = hits.shape[1]
    wanted = min(max(count / len(events), SMALL_EVENT) / HITS_PER_VOXEL, count / TRAINING_HITS_PER_VOXEL)
    usual = int(np.clip(2 ** np.round(np.log2(wanted)), MIN_VOXELS, MAX_VOXELS))
    tree = grow_tree(hits[:3].T.numpy(), voxels or usual)
    sweeps = _sweep_table(hits, paths.steps(), settings)
    neighbourhoods = learn_neighbourhoods(
        hits, paths, tree, frame.traits, settings, sweeps[:, IMPACT].tolist()
    )
    reach = min(max(round(REACH_SHARE * paths.usual_size()), 2), MOST_REACH)
    cuts = ForwardingCuts(NO_STEP, 0.5, reach, *[WIDEST_RAD] * 4)
    with seeded(seed):
        forwarder = Forwarder(frame, tree, neighbourhoods, sweeps, cuts)
    forwarder.boxes.copy_(voxel_boxes(hits, tree))
    return forwarder


def _sweep_table(hits: Tensor, steps: Tensor, settings: ForwardingSettings) -> Tensor:
    first, second = hits[:, steps[:, 0]], hits[:, steps[:, 1]]
    impact = impact_of(first, second).numpy()
    delay = (first[T] - second[T]).abs().numpy()
    rows = [
        (
            np.quantile(impact, sweep.pointing) + 1e-3,
            np.quantile(delay, sweep.timing) + 1e-3,
            sweep.partners,
            logit_of(sweep.partner_price),
            logit_of(sweep.sure),
        )
        for sweep in settings.sweeps
    ]
    return torch.tensor(rows, dtype=torch.float32)


def train_forwarder(forwarder: Forwarder, batches: StageBatches, settings: FollowerSettings) -> None:
    """One that was trained before keeps its windows, and needs only the last round."""
    schedule = structs.replace(settings.scorers, learning_rate=RATE_FACTOR * settings.scorers.learning_rate)
    is_new = not forwarder.next_hit_scorer.is_standardised
    if is_new:
        for number, (count, share) in enumerate(EARLY_ROUNDS):
            some = StageBatches(batches.training[:count], batches.held_out[:1], batches.context)
            features, is_right = _train_choices(
                forwarder, some.named(f"round {number + 1}"), _shortened(schedule, share), rescale=True
            )
            forwarder.cuts = forwarder.cuts._replace(step=float(LEAST_THIRD))
            if number:
                _narrow_windows(forwarder, features, is_right, settings.forwarding.window_efficiency)
    features, is_right = _train_choices(forwarder, batches.named("last round"), schedule, rescale=False)

    last = [*batches.training, *batches.held_out][-BATCHES_FOR_CUTS:]
    steps = [logit_of(step) for step in either(settings.forwarding.step, TRIED_STEPS)]
    reals = either(settings.forwarding.real, TRIED)
    _train_tracks(forwarder, batches.named("first tracks"), steps, _shortened(schedule, 0.15))
    _choose_cuts(forwarder, last, steps, reals[:1], STEP_TOLERANCE)
    if is_new:
        _narrow_windows(forwarder, features, is_right, settings.forwarding.window_efficiency)
    _train_tracks(forwarder, batches.named("tracks"), [forwarder.cuts.step], _shortened(schedule, 0.3))
    _choose_cuts(forwarder, last, [forwarder.cuts.step], reals, 0.0)


def _shortened(schedule: Schedule, share: float) -> Schedule:
    return structs.replace(schedule, steps=int(share * schedule.steps) + 1)


def _train_choices(
    forwarder: Forwarder, batches: StageBatches, schedule: Schedule, rescale: bool
) -> list[Tensor]:
    """Returns the features and the labels of the next hits."""

    def logged(log: CandidateLog, share: float) -> tuple[Tensor, Tensor]:
        rows = log.table[: int(log.count)]
        rows = rows[:: 1 + int(len(rows) / (share * MAX_SAMPLES))]
        return rows[:, :LOGGED_HITS].int(), rows[:, LOGGED_HITS:].clone()

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        batch, paths = labelled
        _, state = forwarder.swept(batch, LOGGED_PER_HIT * batch.size)
        pair, of_partners = logged(state.partner_log, batch.size / batches.hits)
        hits, of_next_hits = logged(state.next_hit_log, batch.size / batches.hits)
        # A hit is right if it is the particle's that has two of the last three, so a track can outlive a wrong one.
        is_right = paths.is_one_particle(hits[:, [0, 1, 2]]) | paths.is_one_particle(hits[:, [0, 1, 3]])
        is_right |= paths.is_one_particle(hits[:, [0, 2, 3]]) & (hits[:, 2] != hits[:, 3])
        return [of_partners, paths.is_path(pair[:, :2]), of_next_hits, is_right]

    training, held_out = batches.sample(sample)
    if rescale:  # an earlier round may have seen no taken hit, or no long track
        forwarder.partner_scorer.shift.zero_()
        forwarder.next_hit_scorer.shift.zero_()
    partners = batches.context.named("partners")
    train_classifier(
        forwarder.partner_scorer, (training[:2], held_out[:2]), _shortened(schedule, 0.4), partners
    )
    next_hits = batches.context.named("next hits")
    train_classifier(forwarder.next_hit_scorer, (training[2:], held_out[2:]), schedule, next_hits)
    return training[2:]


def _narrow_windows(forwarder: Forwarder, features: Tensor, is_right: Tensor, efficiency: float) -> None:
    columns = dict(zip((*TipContext._fields, *NextHitFeatures._fields), features.T, strict=True))
    least = torch.where(columns["is_seed"] > 0, float(LEAST_THIRD), forwarder.cuts.step)
    is_wanted = is_right & (forwarder.next_hit_scorer(features)[:, 0] > least)
    for (prefix, is_third), way in product((("third_", 1), ("", 0)), ("across", "axial")):
        log_angles = columns[way][is_wanted & (columns["is_seed"] == is_third)]
        if len(log_angles) >= FEWEST_FOR_WINDOW:
            missed = (1 - efficiency) * (1 if is_third else LATER_MISSES)
            angle = WINDOW_MARGIN * 2 ** float(log_angles.quantile(1 - missed))
            forwarder.cuts = forwarder.cuts._replace(**{prefix + way: angle})


def _train_tracks(
    forwarder: Forwarder, batches: StageBatches, steps: Sequence[float], schedule: Schedule
) -> None:
    """The batches take turns at these cuts on a step. A clone does less harm than a ghost, so fewer are shown."""
    generator = torch.Generator().manual_seed(batches.context.seed)
    turns = cycle(steps)

    def sample(labelled: LabelledBatch) -> list[Tensor]:
        forwarder.cuts = forwarder.cuts._replace(step=next(turns))
        found, features = forwarder.candidates(labelled.batch)
        is_real, is_new = _matches(found, labelled.paths)
        is_shown = (
            is_new | ~is_real | (torch.rand(len(is_new), generator=generator) < CLONE_COST / GHOST_COST)
        )
        return [features.table()[is_shown], is_new[is_shown]]

    train_classifier(forwarder.track_scorer, batches.sample(sample), schedule, batches.context)


def _matches(found: Candidates, paths: TruePaths) -> tuple[Tensor, Tensor]:
    """Whether each candidate matches a particle, and whether it does one that no larger candidate there matches.

    Where particles share most of their hits, a candidate may match several.
    """
    sizes = found.starts.diff()
    particles = int(paths.owners.max()) + 1
    row, column = (paths.owners[found.point] >= 0).nonzero().T
    particle = paths.owners[found.point[row], column]
    candidate = owners(found.starts)[row].long()
    rival = first_claims(len(paths.xyz), found)[found.point[row]].long()
    pair, pair_of_row, hits = (candidate * particles + particle).unique(
        return_inverse=True, return_counts=True
    )
    own = pair // particles
    is_match = hits > MIN_PURITY * sizes[own]
    repeats = (rival != candidate) & torch.isin(rival * particles + particle, pair[is_match])
    is_clone = torch.bincount(pair_of_row[repeats], minlength=len(pair)) > MAX_REPEATED_SHARE * sizes[own]
    every = torch.arange(len(sizes))
    return torch.isin(every, own[is_match]), torch.isin(every, own[is_match & ~is_clone])


def _choose_cuts(
    forwarder: Forwarder,
    some: Sequence[LabelledBatch],
    steps: Sequence[float],
    reals: Sequence[float],
    tolerance: float,
) -> None:
    """The first whose merit is within this share of the best."""
    shortest = shortest_counted(some)
    merits: dict[ForwardingCuts, float] = defaultdict(float)
    for step, (batch, paths) in product(steps, some):
        forwarder.cuts = forwarder.cuts._replace(step=step)
        found = forwarder.scored(batch)
        for real in reals:
            merits[forwarder.cuts._replace(real=real)] += merit(above(found, real), paths, shortest)
    best = max(merits.values())
    forwarder.cuts = next(cuts for cuts, own in merits.items() if own >= best - tolerance * abs(best))
