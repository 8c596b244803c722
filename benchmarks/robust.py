"""Misaligned modules, hard particles, aligning and calibrating. `docs/benchmarks.md` has the method."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measure import print_table
from benchmarks.tracks_bench import FULL, PIXEL_LABELS, SEED, Bench, Rows, parser_for, simulated_files
from gyrotrack import GyrotrackError, Tracker, adapt_tracker
from gyrotrack.core.events import rows_of
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.table.writers import write_table
from gyrotrack.tracking.fit.perigee import PARAMETERS
from gyrotrack.tracking.matching import core_width, match_tracks, residuals
from gyrotrack.tracking.simulation.hard_particles import COLLISION, ELECTRON
from gyrotrack.tracking.simulation.particles import TRACKML_VERTEX, is_secondary
from gyrotrack.tracking.simulation.samples import Conditions

MODELS = ("fast", "accurate", "thorough")
IDS = ["volume_id", "layer_id", "module_id"]
ID_RANGES = (19, 16, 4096)
ALIGNING_EVENTS = 50
ALIGNING_SHIFT_MM = 0.3
HARD_EVENTS = 4
MIN_HITS = 6
KAGGLE_CALIBRATING = (1001, 1003, 1005, 1009)


class Event:
    """Its `hits`, the `truth` of those that are labelled, and its `particles`."""

    def __init__(self, file: Path, truth: Path | None = None) -> None:
        self.hits = pd.read_csv(file)
        self.truth = pd.read_csv(truth or str(file).replace("-hits", "-truth"))
        particles = pd.read_csv(str(file).replace("-hits", "-particles"))
        self.particles = {name: column.to_numpy() for name, column in particles.items()}
        self.labelled = rows_of(self.truth["hit_id"].to_numpy(), self.hits["hit_id"].to_numpy())
        self.particle_id = self.truth["particle_id"].to_numpy()

    def score(self, labels: np.ndarray) -> float:
        return tally(self.particle_id, self.truth["weight"].to_numpy(), labels[self.labelled]).score


def shifted(hits: pd.DataFrame, sigma_mm: float) -> np.ndarray:
    """The (n, 3) positions, with each module off by a Gaussian in x, y and z that is alike in every event."""
    shifts = np.random.default_rng(SEED).normal(size=(*ID_RANGES, 3))
    return hits[["x", "y", "z"]].to_numpy() + sigma_mm * shifts[tuple(hits[IDS].to_numpy().T)]


def summary(tracker: Tracker, events: list[Event], sigma_mm: float) -> list[str]:
    """The score, the pulls' widths, and the tracks' mean probability beside the share that are real."""
    scores, tables, said, real = [], [], [], []
    for event in events:
        xyz = shifted(event.hits, sigma_mm)
        labels = tracker.find(xyz, force=True)
        fits = tracker.fit(xyz, labels, force=True)
        matches = match_tracks(labels[event.labelled], event.particle_id)
        scores.append(event.score(labels))
        tables.append(residuals(fits, matches, event.particles, tracker.field_tesla))
        if len(event.truth) == len(event.hits):
            said += list(fits["probability"])
            real += list(matches.of_tracks(fits["track_id"])[0] > 0)
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    return [
        f"{np.mean(scores):.4f}",
        ", ".join(f"{core_width(table[f'pull_{name}']):.2f}" for name in PARAMETERS),
        f"{core_width(table['error_pt']):.1%}",
        f"{np.nanmean(said):.3f}, {np.mean(real):.3f}" if said else "",
    ]


def misaligned(trackers: list[Tracker], event: Event) -> Rows:
    def cell(tracker: Tracker, xyz: np.ndarray) -> str:
        try:
            return f"{event.score(tracker.find(xyz)):.4f}"
        except GyrotrackError:
            return f"{event.score(tracker.find(xyz, force=True)):.4f}, refused"

    for sigma_mm in (0, 0.05, 0.1, 0.15):
        yield [f"{1e3 * sigma_mm:g} µm", *(cell(each, shifted(event.hits, sigma_mm)) for each in trackers)]


def hard(tracker: Tracker, events: list[Event]) -> Iterator[tuple[str, str]]:
    particles, electrons, said, real = [], {None: [], ELECTRON[1]: []}, [], []
    for event in events:
        xyz = shifted(event.hits, 0)
        labels = tracker.find(xyz)
        matches = match_tracks(labels, event.particle_id)
        table = pd.DataFrame(event.particles).merge(
            pd.DataFrame({"particle_id": matches.particle_id, "found": matches.found, "hits": matches.hits})
        )
        particles.append(table[(table["hits"] >= MIN_HITS) & ~is_secondary(table["particle_id"].to_numpy())])
        fits = tracker.fit(xyz, labels)
        said += list(fits["probability"])
        real += list(matches.of_tracks(fits["track_id"])[0] > 0)
        is_electron = event.particle_id >> TRACKML_VERTEX == COLLISION["electrons"]
        own = np.where(is_electron & ~is_secondary(event.particle_id), event.particle_id, 0)
        for mass, errors in electrons.items():
            fits = tracker.fit(xyz, labels, mass_gev=mass)
            errors += list(
                residuals(fits, match_tracks(labels, own), event.particles, tracker.field_tesla)["error_pt"]
            )
    table = pd.concat(particles)
    kind = table["particle_id"].to_numpy() >> TRACKML_VERTEX
    radius = np.hypot(table["vx"], table["vy"])
    for name, chosen in {
        "Jet cores, over 30 GeV": (kind == COLLISION["jets"]) & (np.hypot(table["px"], table["py"]) > 30),
        "Decays within 10 cm": (kind == COLLISION["decays"]) & (radius < 100),
        "Decays at 10 to 30 cm": (kind == COLLISION["decays"]) & (radius >= 100),
        "Cosmics' legs beyond 10 cm": (kind == COLLISION["cosmics"]) & (radius >= 100),
        "Electrons": kind == COLLISION["electrons"],
    }.items():
        yield f"{name}, of {chosen.sum()}", f"{table['found'][chosen].mean():.3f}"
    for mass, errors in electrons.items():
        shares = np.mean(np.less(errors, -0.2)), np.mean(np.greater(errors, 0.2))
        name = "electrons" if mass else "pions"
        yield f"Fitted as {name}: under 0.8 of their pT, over 1.2", "{:.1%}, {:.1%}".format(*shares)
    yield "All tracks: mean probability, share that are real", f"{np.nanmean(said):.3f}, {np.mean(real):.3f}"


def aligning(bench: Bench, model: str) -> Rows:
    folder = bench.scratch / "shifted"
    for file in sorted((bench.options.align_on or bench.sample(ALIGNING_EVENTS, 100)).rglob("*-hits.csv")):
        hits = pd.read_csv(file)
        columns = dict(zip("xyz", shifted(hits, ALIGNING_SHIFT_MM).T, strict=True)) | dict(hits[IDS])
        write_table(folder / f"{file.parent.name}-{file.stem}.parquet", columns)
    aligned = adapt_tracker(folder, bench.scratch / "aligned", model, modules=IDS, train=False)
    events = [Event(file) for file in sorted(bench.sample(2).glob("*-hits.csv"))]
    yield ["Simulated, ideal", *summary(bench.tracker(model), events, 0)]
    yield ["Modules off by 300 µm", *summary(bench.tracker(model), events, ALIGNING_SHIFT_MM)]
    yield ["The same, aligned", *summary(aligned, events, ALIGNING_SHIFT_MM)]


def calibrating(bench: Bench, model: str, event: Event) -> Rows:
    files = [bench.options.data / f"kaggle/event{number:09d}-hits.csv.gz" for number in KAGGLE_CALIBRATING]
    calibrated = adapt_tracker(files, bench.scratch / "calibrated", model, train=False)
    yield ["Event 21000", *summary(bench.tracker(model), [event], 0)]
    yield ["The same, calibrated on four Kaggle events", *summary(calibrated, [event], 0)]


def main(argv: list[str]) -> None:
    parts = ["misaligned", "hard", "aligning", "calibrating"]
    parser = parser_for("robust", __doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--model", default="accurate", help="the one that is aligned and calibrated")
    parser.add_argument(
        "--align-on", type=Path, help="simulated events to shift and align on, in place of new ones"
    )
    options = parser.parse_args(argv)
    public = options.data and Event(options.data / FULL, options.data / PIXEL_LABELS)
    header = ["", "Score", "Pull widths", "pT resolution", "Probability, real"]
    with TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        trackers = [bench.tracker(model) for model in options.models]
        if public and "misaligned" in options.only:
            print_table(["Modules off by", *options.models], misaligned(trackers, public))
        if "hard" in options.only:
            conditions = Conditions(seed=SEED, hard_particles=tuple(COLLISION))
            events = list(map(Event, simulated_files(options.cache / "hard", range(HARD_EVENTS), conditions)))
            cells = zip(*(hard(tracker, events) for tracker in trackers), strict=True)
            print_table(["", *options.models], ([row[0][0], *(value for _, value in row)] for row in cells))
        if "aligning" in options.only:
            print_table(header, aligning(bench, options.model))
        if public and "calibrating" in options.only:
            print_table(header, calibrating(bench, options.model, public))
