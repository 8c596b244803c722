"""Which events the trackers refuse: none that is ordinary, and each that would lose a tenth of its score."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import print_table
from gyrotrack import GyrotrackError, Tracker
from gyrotrack.hypertrack.score import tally

MODELS = ("fast", "accurate", "thorough")
XYZ = ["x", "y", "z"]
LAYER = ["volume_id", "layer_id"]
MODULE = [*LAYER, "module_id"]
PIXEL_VOLUMES = (7, 8, 9)
PIXEL_BARREL = 8
FEW_PARTICLES = (1, 3, 10, 30)
GREAT_LOSS = 0.1

Change = Callable[[pd.DataFrame], pd.DataFrame]


def events_in(folder: Path) -> Iterator[pd.DataFrame]:
    """TrackML's hits files at any depth, each with its truth if that lies beside it."""
    for file in sorted(folder.rglob("*-hits.csv*")):
        truth = file.with_name(file.name.replace("-hits", "-truth"))
        hits = pd.read_csv(file)
        yield hits.merge(pd.read_csv(truth), on="hit_id") if truth.exists() else hits


def is_refused(tracker: Tracker, event: pd.DataFrame) -> bool:
    """By `find` or by `fit`."""
    xyz = event[XYZ].to_numpy()
    try:
        tracker.fit(xyz, tracker.find(xyz))
    except GyrotrackError:
        return True
    return False


def score(tracker: Tracker, event: pd.DataFrame) -> float:
    labels = tracker.find(event[XYZ].to_numpy(), force=True)
    return tally(event["particle_id"].to_numpy(), event["weight"].to_numpy(), labels).score


def ordinary_parts(event: pd.DataFrame, rng: np.random.Generator, parts: bool) -> dict[str, pd.DataFrame]:
    made = {"whole": event}
    if parts:
        made["pixels"] = event[event["volume_id"].isin(PIXEL_VOLUMES)]
        made["pixel barrel"] = event[event["volume_id"] == PIXEL_BARREL]
    if parts and "particle_id" in event:
        particles = np.setdiff1d(event["particle_id"], 0)
        for count in FEW_PARTICLES:
            made[f"{count} particles"] = event[event["particle_id"].isin(rng.choice(particles, count))]
    return made


def ordinary_rows(trackers: Sequence[Tracker], folders: Sequence[Path], parts: bool) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for folder in folders:
        refusals: dict[str, list[list[bool]]] = {}
        for event in events_in(folder):
            for name, part in ordinary_parts(event, rng, parts).items():
                refusals.setdefault(name, []).append([is_refused(tracker, part) for tracker in trackers])
        for name, refused in refusals.items():
            yield [f"{folder.name}, {name}", str(len(refused)), *map(str, np.sum(refused, 0))]


def moved(event: pd.DataFrame, xyz: pd.DataFrame | np.ndarray) -> pd.DataFrame:
    return event.assign(**dict(zip(XYZ, np.asarray(xyz).T, strict=True)))


def misaligned(parts: list[str], sigma_mm: float) -> Change:
    def change(event: pd.DataFrame) -> pd.DataFrame:
        part = event.groupby(parts).ngroup().to_numpy()
        shifts = np.random.default_rng(len(event)).normal(0, sigma_mm, (part.max() + 1, 3))
        return moved(event, event[XYZ] + shifts[part])

    return change


def shifted(*mm: float) -> Change:
    return lambda event: moved(event, event[XYZ] + np.array(mm))


def scaled(*factors: float) -> Change:
    return lambda event: moved(event, event[XYZ] * np.array(factors))


def thinned(lost: float) -> Change:
    return lambda event: event.sample(frac=1 - lost, random_state=0)


def rounded(step_mm: float) -> Change:
    return lambda event: moved(event, (event[XYZ] / step_mm).round() * step_mm)


CHANGES: dict[str, Change] = {
    **{f"Modules off by {um} µm": misaligned(MODULE, um / 1000) for um in (20, 50, 70, 100, 300)},
    **{f"Layers off by {um} µm": misaligned(LAYER, um / 1000) for um in (30, 100, 1000)},
    **{f"Moved {mm} mm in x": shifted(mm, 0, 0) for mm in (1, 3, 5, 10)},
    **{f"Moved {mm} mm in z": shifted(0, 0, mm) for mm in (3, 30, 100)},
    **{f"Scaled by {factor}": scaled(factor, factor, factor) for factor in (0.1, 0.97, 1.01, 1.03)},
    "Scaled by 1.05 in z": scaled(1, 1, 1.05),
    "x and z swapped": lambda event: moved(event, event[["z", "y", "x"]]),
    **{f"Rounded to {mm} mm": rounded(mm) for mm in (0.05, 0.3)},
    **{f"{lost:.0%} of hits lost": thinned(lost) for lost in (0.05, 0.2, 0.4)},
}


def outcome(tracker: Tracker, usual: Sequence[float], events: Sequence[pd.DataFrame]) -> str:
    """The mean loss of score, how many events are refused, and how many that lose a tenth are not."""
    loss = 1 - np.array([score(tracker, event) for event in events]) / usual
    refused = np.array([is_refused(tracker, event) for event in events])
    return f"{loss.mean():.1%}, {refused.sum()}, {np.sum(~refused & (loss > GREAT_LOSS))}"


def changed_rows(
    trackers: Sequence[Tracker], folder: Path, others: Sequence[Path], most: int
) -> Iterator[list[str]]:
    events = [event for event, _ in zip(events_in(folder), range(most), strict=False)]
    usual = [[score(tracker, event) for event in events] for tracker in trackers]
    for name, change in CHANGES.items():
        changed = list(map(change, events))
        yield [name, *(outcome(*pair, changed) for pair in zip(trackers, usual, strict=True))]
    for other in others:
        changed = list(events_in(other))
        yield [other.name, *(outcome(t, [np.mean(u)], changed) for t, u in zip(trackers, usual, strict=True))]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks guard", description=__doc__)
    parser.add_argument(
        "--ordinary", type=Path, nargs="*", default=[], help="folders of ordinary TrackML events"
    )
    parser.add_argument("--parts", action="store_true", help="also try their pixel hits, and a few particles")
    parser.add_argument("--change", type=Path, help="a folder of labelled events to misalign, move and so on")
    parser.add_argument("--events", type=int, default=5, help="how many of those")
    parser.add_argument("--against", type=Path, nargs="*", default=[], help="such events in other conditions")
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args(arguments)
    trackers = [Tracker.load(model, "cpu") for model in options.models]
    if options.ordinary:
        header = ["Refused", "Events", *options.models]
        print_table(header, ordinary_rows(trackers, options.ordinary, options.parts))
    if options.change:
        header = ["Mean loss, events refused, great losses not refused", *options.models]
        print_table(header, changed_rows(trackers, options.change, options.against, options.events))
