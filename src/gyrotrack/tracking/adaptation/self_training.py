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
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.training.context import Lesson, NothingToLearn
from gyrotrack.tracking.training.labelled import Labelled
from gyrotrack.tracking.training.rounds import after, teach_round
from gyrotrack.tracking.training.voxels import link_rings

MEMBER = 0.15  # the teacher keeps hits that are this likely, to see what the tracker misses
OLD_SHARE = 0.3  # of each weight stays, or the rare tracks that no label shows would be forgotten
DOUBLET_FACTOR, TRIPLET_FACTOR, ROAD_FACTOR = (
    0.3,
    0.2,
    1.3,
)  # of one loosening, on two prices and on the roads
SETTLED = (
    0.8  # after it, a track leaves the pool only if it is this likely to be whole, and a hit to be its own
)


def retrained(tracker: Tracker, events: Sequence[Hits], lesson: Lesson) -> Tracker:
    """A copy whose voxels and networks have learned from the model-labelled `events`."""
    settings, floor = tracker.card.settings, tracker.card.settings.training.worth_floor
    teacher = loosened(tracker)
    teacher = _with(teacher, teacher.rounds, member=MEMBER, settled_member=MEMBER, fitted_real=0)
    made = lesson.progress.track(model_labelled(teacher, events, lesson.seed), f"{lesson.name}: labelling")
    placed = tracker.detector._replace(shifts=0 * tracker.detector.shifts)
    labelled = [Labelled.of(hits, truth, placed, floor) for hits, truth in made]
    rounds = copy.deepcopy(tracker.rounds)
    for number, (stage, old) in enumerate(zip(rounds, tracker.rounds, strict=True)):
        labelled = [after(rounds[number - 1], event, settings) for event in labelled] if number else labelled
        seen = link_rings(labelled[: len(events)], stage.layers, stage.cells, stage.settings)
        stage.links = _joined(stage.links, seen)
        with suppress(NothingToLearn):  # a late round may get no track at all
            teach_round(stage, replace(lesson.named(f"round {number + 1}"), events=labelled), ())
        stage.load_state_dict(
            {n: new.lerp(old.state_dict()[n], OLD_SHARE) for n, new in stage.state_dict().items()}
        )
    return replace(tracker, rounds=rounds)


def loosened(tracker: Tracker) -> Tracker:
    """The same weights at lower prices, with a trial and a round more: harder tracks take more time."""
    rounds, cuts = [_cheaper(stage) for stage in tracker.rounds], tracker.card.settings.assignment
    for stage in rounds:
        stage.scorers.append(copy.deepcopy(stage.scorers[-1]))
        width = ROAD_FACTOR * stage.settings.road_width
        stage.settings = structs.replace(
            stage.settings, road_width=width, trials=len(stage.scorers), retry_below=1.0
        )
    whole, member = max(SETTLED, cuts.settled_whole), max(SETTLED, cuts.settled_member)
    return _with(tracker, [*rounds, _cheaper(rounds[-1])], settled_whole=whole, settled_member=member)


def _cheaper(stage: Round) -> Round:
    stage, old = copy.deepcopy(stage), stage.settings
    stage.settings = structs.replace(
        old,
        doublet_price=DOUBLET_FACTOR * old.doublet_price,
        triplet_price=TRIPLET_FACTOR * old.triplet_price,
    )
    return stage


def _with(tracker: Tracker, rounds: list[Round], **cuts: float) -> Tracker:
    settings = tracker.card.settings
    assignment = structs.replace(settings.assignment, **cuts)
    settings = structs.replace(
        settings, rounds=tuple(stage.settings for stage in rounds), assignment=assignment
    )
    return replace(tracker, card=structs.replace(tracker.card, settings=settings), rounds=rounds)


def _joined(old: Links, new: Links) -> Links:
    """The links of both, each with the wider of its windows. Old links keep their odds, which more events gave."""
    cells = len(old.starts) - 1
    keys = [owners(links.starts).long() * cells + links.target for links in (old, new)]
    pairs, at = torch.cat(keys).unique(return_inverse=True)
    windows = torch.cat([old.window_rad, new.window_rad])
    window, odds = (
        windows.new_zeros(len(pairs)).scatter_reduce(0, at, windows, "amax"),
        windows.new_zeros(len(pairs)),
    )
    odds[at[len(old.target) :]] = new.log_odds
    odds[at[: len(old.target)]] = old.log_odds
    return Links(
        starts_of(torch.bincount(pairs // cells, minlength=cells)), (pairs % cells).int(), window, odds
    )
