"""What the tracks' report keeps of each event: histograms, so that memory does not grow with the hits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE, rows_of
from gyrotrack.hypertrack.score import Tally, tally
from gyrotrack.io.hits import MIN_WEIGHTED_HITS
from gyrotrack.io.table.reading import Columns
from gyrotrack.reports.tracks.inputs import Event
from gyrotrack.tracking.matching import Matches, distance_to_jet, kinematics, match_tracks, residuals

PROMPT_MM, HARD_GEV = 1.0, 1.0
MAX_RESIDUALS = 300_000  # tracks; they give the width in a typical bin to 1%


class Axis(NamedTuple):
    """How one `column` is binned and named."""

    column: str
    label: str
    edges: np.ndarray
    log: bool = False


ETA = Axis("eta", "η", np.linspace(-4.25, 4.25, 35))
PHI = Axis("phi", "φ [rad]", np.linspace(-np.pi, np.pi, 25))
PT = Axis("pt", "$p_T$ [GeV]", np.geomspace(0.1, 100, 25), log=True)
HITS = Axis("hits", "hits", np.arange(0.5, 31))
# By the name of each plot's file.
PARTICLE_AXES = {
    "eta": ETA,
    "phi": PHI,
    "pt": PT,
    "p": Axis("p", "$p$ [GeV]", np.geomspace(0.1, 1000, 29), log=True),
    "radius-prompt": Axis("radius", "vertex radius [mm]", np.linspace(0, 0.1, 21)),
    "radius-displaced": Axis("radius", "vertex radius [mm]", np.linspace(10, 100, 19)),
    "radius": Axis("radius", "vertex radius [mm]", np.geomspace(0.001, 1000, 25), log=True),
    "z": Axis("z", "vertex $z$ [mm]", np.linspace(-200, 200, 41)),
    "jet-core": Axis(
        "jet", "Δ$R$ from the jet's axis", np.array([0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
    ),
    "hits": HITS,
}
TRACK_AXES = {
    "hits": HITS,
    "eta": ETA,
    "phi": PHI,
    "pt": PT,
    "d0": Axis("d0", "$d_0$ [mm]", np.linspace(-2, 2, 81)),
    "z0": Axis("z0", "$z_0$ [mm]", np.linspace(-200, 200, 101)),
    "chi2": Axis("chi2_per_ndf", "χ² / ndf", np.linspace(0, 5, 51)),
    "probability": Axis("probability", "probability that the track is real", np.linspace(0, 1, 41)),
}
DOUBT = Axis("doubt", "predicted chance of a fake", np.r_[0, np.geomspace(1e-4, 1, 13)], log=True)


class Share:
    """In each bin of an axis: how many entries there were, and the sum of a quantity over them."""

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.total, self.sum = np.zeros((2, len(axis.edges) - 1))

    def add(self, table: Columns, quantity: np.ndarray, rows: np.ndarray | bool = True) -> None:
        if (values := table.get(self.axis.column)) is not None:
            rows = rows & np.isfinite(values)
            self.total += np.histogram(values[rows], self.axis.edges)[0]
            self.sum += np.histogram(values[rows], self.axis.edges, weights=quantity[rows].astype(float))[0]


def _shares(axes: dict[str, Axis]) -> dict[str, Share]:
    return {name: Share(axis) for name, axis in axes.items()}


def _track_table(event: Event) -> Columns:
    track_id, hits = np.unique(event.labels[event.labels != NOISE], return_counts=True)
    if (fits := event.fits) is None:
        return {"track_id": track_id, "hits": hits}
    quality = fits["chi2"] / np.where(fits["ndf"] > 0, fits["ndf"], np.nan)
    return fits | {"hits": hits, "chi2_per_ndf": quality, "doubt": 1 - fits["probability"]}


@dataclass
class Found:
    """What needs no truth. Each list has an entry for each event."""

    hits: list[int] = field(default_factory=list)
    used: list[int] = field(default_factory=list)
    tracks: list[int] = field(default_factory=list)
    spectra: dict[str, Share] = field(default_factory=lambda: _shares(TRACK_AXES))

    def add(self, event: Event) -> None:
        table = _track_table(event)
        self.hits.append(len(event.labels))
        self.used.append(int(np.sum(event.labels != NOISE)))
        self.tracks.append(len(table["hits"]))
        for spectrum in self.spectra.values():
            spectrum.add(table, table["hits"])


@dataclass
class Judged:
    """Events against their truth, which labels either all hits of each (`complete`) or only some of each.

    Fakes are counted only with complete labels: a track can mix particles among the hits that nobody labelled.
    """

    complete: bool
    tallies: list[Tally] = field(default_factory=list)
    particles: list[int] = field(default_factory=list)
    hits: int = 0
    labelled: int = 0
    efficiency: dict[str, Share] = field(default_factory=lambda: _shares(PARTICLE_AXES))
    hard_efficiency: dict[str, Share] = field(default_factory=lambda: _shares(PARTICLE_AXES))
    fakes: dict[str, Share] = field(default_factory=lambda: _shares(TRACK_AXES | {"doubt": DOUBT}))
    predicted: Share = field(default_factory=lambda: Share(DOUBT))
    residuals: list[Columns] = field(default_factory=list)

    def add(self, event: Event, tesla: float) -> None:
        assert event.truth is not None
        rows, particle_id, weight = event.truth
        matches = match_tracks(event.labels[rows], particle_id)
        self.tallies.append(tally(particle_id, weight, event.labels[rows]))
        self.particles.append(int(np.sum(matches.hits >= MIN_WEIGHTED_HITS)))
        self.hits, self.labelled = self.hits + len(event.labels), self.labelled + len(rows)
        self._add_particles(matches, event.particles)
        if self.complete:
            table = _track_table(event)
            for share in self.fakes.values():
                share.add(table, matches.majority == 0)
            if "doubt" in table:
                self.predicted.add(table, table["doubt"])
        if event.fits and event.particles and sum(len(each["pt"]) for each in self.residuals) < MAX_RESIDUALS:
            table = residuals(event.fits, matches, event.particles, tesla)
            kept = (table["hits"] >= MIN_WEIGHTED_HITS) & (table["radius"] < PROMPT_MM)
            self.residuals.append({name: column[kept].astype(np.float32) for name, column in table.items()})

    def _add_particles(self, matches: Matches, particles: Columns | None) -> None:
        table, hard = {"hits": matches.hits}, np.zeros(len(matches.hits), bool)
        if particles:
            described, rows = kinematics(particles), rows_of(matches.particle_id, particles["particle_id"])
            described["jet"] = distance_to_jet(described)
            table |= {name: np.append(column, np.nan)[rows] for name, column in described.items()}
            hard = table["pt"] > HARD_GEV
        long = matches.hits >= MIN_WEIGHTED_HITS
        for name in PARTICLE_AXES:
            self.efficiency[name].add(table, matches.found, long)
            self.hard_efficiency[name].add(table, matches.found, long & hard)
