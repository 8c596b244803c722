"""Training a tracker further on its own confident tracks, and letting it search wider."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from msgspec import structs

from gyrotrack.core.events import Hits
from gyrotrack.hypertrack.voxels import Links
from gyrotrack.kernels.segments import owners, starts_of
from gyrotrack.tracking.adaptation.labelling import model_labelled
from gyrotrack.tracking.finding.rounds import Round
from gyrotrack.tracking.settings import AssignmentSettings
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import NothingToLearn, StageContext
from gyrotrack.tracking.training.labelled import LabelledHits
from gyrotrack.tracking.training.rounds import left_after, sparse_enough, train_round
from gyrotrack.tracking.training.voxels import link_rings

# Chosen on simulated validation events.
TEACHER_MEMBER = 0.15  # the teacher keeps hits that are this likely, to see what the tracker misses
OLD_SHARE = 0.3  # of each weight stays, or the rare tracks that no label shows would be forgotten
# One loosening multiplies two prices and the roads' width by these.
DOUBLET_FACTOR = 0.3
TRIPLET_FACTOR = 0.2
ROAD_FACTOR = 1.3
# after it, a track leaves the search only if it is this likely to be whole, and a hit to be its own
SETTLED = 0.8


def retrained(tracker: Tracker, events: Sequence[Hits], context: StageContext) -> Tracker:
    """A copy whose voxels and networks have learned from the model-labelled `events`."""
    settings = tracker.card.settings
    made = model_labelled(_teacher(tracker), events, context.seed)
    # The model-labelled hits are already where they really are.
    aligned = tracker.detector._replace(shifts=torch.zeros_like(tracker.detector.shifts), modules=None)
    labelled = [
        LabelledHits.of(hits, truth, aligned, settings.training.worth_floor)
        for hits, truth in context.progress.track(made, f"{context.name}: labelling")
    ]
    rounds = copy.deepcopy(tracker.rounds)
    for number, (new, old) in enumerate(zip(rounds, tracker.rounds, strict=True)):
        if number > 0:
            labelled = [left_after(rounds[number - 1], event, settings) for event in labelled]
            labelled = sparse_enough(labelled, new.settings)
        if not labelled:
            break
        with suppress(NothingToLearn):  # a late round may get no track at all
            seen = link_rings(labelled[: len(events)], new.layers, new.cells, new.settings)
            new.links = joined_links(new.links, seen)
            train_round(new, replace(context.named(f"round {number + 1}"), events=labelled), ())
        old_weights = old.state_dict()
        new.load_state_dict(
            {name: w.lerp(old_weights[name], OLD_SHARE) for name, w in new.state_dict().items()}
        )
    return replace(tracker, rounds=rounds)


def relaxed(tracker: Tracker) -> Tracker:
    """The same weights at lower prices, with a trial and a round more: harder tracks take more time."""
    rounds = [_cheaper(each) for each in tracker.rounds]
    for each in rounds:
        each.scorers.append(copy.deepcopy(each.scorers[-1]))
        width = ROAD_FACTOR * each.settings.road_width
        each.settings = structs.replace(
            each.settings, road_width=width, trials=len(each.scorers), retry_below=1.0
        )
    rounds.append(_cheaper(rounds[-1]))
    settings = structs.replace(tracker.card.settings, rounds=tuple(each.settings for each in rounds))
    return with_cuts(
        replace(tracker, card=structs.replace(tracker.card, settings=settings), rounds=rounds),
        settled_whole=max(SETTLED, settings.assignment.settled_whole),
        settled_member=max(SETTLED, settings.assignment.settled_member),
    )


def with_cuts(tracker: Tracker, **cuts: float) -> Tracker:
    """The same weights, with other values for these of the `AssignmentSettings`."""
    settings = tracker.card.settings
    settings = structs.replace(settings, assignment=structs.replace(settings.assignment, **cuts))
    return replace(tracker, card=structs.replace(tracker.card, settings=settings))


def joined_links(old: Links, new: Links) -> Links:
    """The links of both, each with the wider of its windows. Old links keep their odds, which more events gave."""
    keys = [owners(links.starts).long() * old.cells + links.target for links in (old, new)]
    pairs, place = torch.cat(keys).unique(return_inverse=True)
    windows = torch.cat([old.window_rad, new.window_rad])
    log_odds = windows.new_zeros(len(pairs))
    log_odds[place[len(old.target) :]] = new.log_odds
    log_odds[place[: len(old.target)]] = old.log_odds
    return Links(
        starts=starts_of(torch.bincount(pairs // old.cells, minlength=old.cells)),
        target=(pairs % old.cells).int(),
        window_rad=windows.new_zeros(len(pairs)).scatter_reduce(0, place, windows, "amax"),
        log_odds=log_odds,
    )


def _teacher(tracker: Tracker) -> Tracker:
    """It searches wider and keeps more, even where an earlier step has made the tracker stricter."""
    real = min(tracker.card.settings.assignment.real, AssignmentSettings().real)
    return with_cuts(
        relaxed(tracker), member=TEACHER_MEMBER, settled_member=TEACHER_MEMBER, real=real, fitted_real=0
    )


def _cheaper(old: Round) -> Round:
    new = copy.deepcopy(old)
    new.settings = structs.replace(
        old.settings,
        doublet_price=DOUBLET_FACTOR * old.settings.doublet_price,
        triplet_price=TRIPLET_FACTOR * old.settings.triplet_price,
    )
    return new
