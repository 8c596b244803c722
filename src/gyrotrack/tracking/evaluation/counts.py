"""What is kept of each event: sums and histograms, so that memory does not grow with the hits."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE, NONE_SHARED, SharedHits, rows_of
from gyrotrack.hypertrack.score import Tally, summarise, tally
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.binning import Binning, at_plane, with_slopes
from gyrotrack.tracking.evaluation.histograms import (
    BinnedSum,
    Bins,
    BinValues,
    Histogram,
    over_events,
    wilson_errors,
)
from gyrotrack.tracking.evaluation.labelled_tracks import LabelledTracks
from gyrotrack.tracking.evaluation.matches import Matches, match_tracks
from gyrotrack.tracking.evaluation.rules import ALL, ScoringRules

HARD_GEV = 1.0
HARD = f"pT > {HARD_GEV:g} GeV"  # a second series of the efficiencies, unless the rules have categories
FAKE_PROBABILITY = Bins("fake_probability", np.r_[0, np.geomspace(1e-4, 1, 13)], log=True)

Figures = dict[str, float | int | None]


def _sums(bins: dict[str, Bins]) -> dict[str, BinnedSum]:
    return {name: BinnedSum(each) for name, each in bins.items()}


def track_table(labels: np.ndarray, fits: Columns | None = None) -> Columns:
    """A row for each track, with all that it is binned by."""
    track_id, hits = np.unique(labels[labels != NOISE], return_counts=True)
    table = {"track_id": track_id, "hits": hits}
    if fits is None:
        return table
    fits = {name: column[rows_of(track_id, fits["track_id"])] for name, column in fits.items()}
    table["chi2_per_ndf"] = fits["chi2"] / np.where(fits["ndf"] > 0, fits["ndf"], np.nan)
    if "probability" in fits:
        table["fake_probability"] = 1 - fits["probability"]
    return fits | at_plane(fits) | table


class TrackCounts:
    """What needs no truth. `tracks` has an entry for each event."""

    def __init__(self, binning: Binning) -> None:
        self.hits = 0
        self.hits_on_tracks = 0
        self.tracks: list[int] = []
        self.spectra = _sums(binning.tracks)

    def add(self, labels: np.ndarray, fits: Columns | None, shared: SharedHits = NONE_SHARED) -> None:
        table = track_table(np.r_[labels, shared.labels], fits)
        self.hits += len(labels)
        self.hits_on_tracks += int(np.sum(labels != NOISE))
        self.tracks.append(len(table["hits"]))
        for spectrum in self.spectra.values():
            spectrum.add(table, table["hits"])

    def histograms(self) -> dict[str, Histogram]:
        histograms = {"tracks-per-event": over_events("tracks", self.tracks, least_range=10)}
        for name, spectrum in self.spectra.items():
            if spectrum.entries.any():
                series = {"tracks": BinValues.counted(spectrum.entries)}
                histograms[f"tracks-{name}"] = Histogram(spectrum.bins, series)
        return histograms


@dataclass
class CategoryCounts:
    """The particles of one category. `clones` and `hit_shares` hold Σx and Σx² over those that were found."""

    efficiency: dict[str, BinnedSum]
    particles: int = 0
    found: int = 0
    clones: np.ndarray = field(default_factory=lambda: np.zeros(2))
    hit_shares: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def add(self, matches: Matches, table: Columns, chosen: np.ndarray) -> None:
        found = chosen & matches.found
        self.particles += int(chosen.sum())
        self.found += int(found.sum())
        for sums, values in (
            (self.clones, matches.tracks - 1),
            (self.hit_shares, matches.hits_found / matches.hits),
        ):
            sums += values[found].sum(), np.square(values[found]).sum()
        for efficiency in self.efficiency.values():
            efficiency.add(table, matches.found, chosen)

    def figures(self) -> Figures:
        return {
            "particles": self.particles,
            **_share("efficiency", self.found, self.particles),
            **_mean("clone_rate", self.clones, self.found),
            **_mean("hit_efficiency", self.hit_shares, self.found),
        }


class TruthCounts:
    """Events against their truth, which labels either all hits of each (`complete`) or only some of each.

    Fakes are counted only with complete labels: a track can mix particles among the hits that nobody labelled.
    """

    def __init__(self, rules: ScoringRules, complete: bool, binning: Binning) -> None:
        self.binning = binning
        self.rules = rules
        self.complete = complete
        self.tallies: list[Tally] = []
        self.particles_per_event: list[int] = []
        self.tracks_per_event: list[int] = []
        self.fakes = 0
        self.categories = {name: CategoryCounts(_sums(binning.particles)) for name in rules.cuts}
        self._hard = CategoryCounts(_sums(binning.particles))
        self._fakes = _sums(binning.fakes)
        self._observed = BinnedSum(FAKE_PROBABILITY)
        self._predicted = BinnedSum(FAKE_PROBABILITY)

    def add(self, event: LabelledTracks, fits: Columns | None = None) -> tuple[Matches, np.ndarray]:
        """Returns the event's matches, and which of their particles count."""
        self.tallies.append(tally(event.truth.particle_id, event.truth.weight, event.labels))
        labels = _without_short_tracks(np.r_[event.labels, event.shared.labels], self.rules.min_track_hits)
        first, further = np.split(labels, [len(event.labels)])
        match = partial(
            match_tracks,
            first,
            event.truth.particle_id,
            owners=event.owners,
            shared_hits=event.shared._replace(labels=further),
        )
        matches = match(self.rules.purity)
        counted = self._add_particles(event, matches)
        self.particles_per_event.append(int(counted.sum()))
        self.tracks_per_event.append(len(matches.track_id))
        if self.complete:
            tracks = track_table(labels, fits)
            self._add_fakes(tracks, matches.majority == 0)
            if (
                "fake_probability" in tracks
            ):  # the probability speaks of a majority, whatever the rules' purity
                usual = matches if self.rules.purity is None else match()
                self._observed.add(tracks, usual.majority == 0)
                self._predicted.add(tracks, tracks["fake_probability"])
        return matches, counted

    def _add_particles(self, event: LabelledTracks, matches: Matches) -> np.ndarray:
        if not len(matches.hits):
            return np.zeros(0, bool)
        table = event.particle_table(matches.particle_id) | {"hits": matches.hits}
        if missing := sorted(self.rules.columns - table.keys()):
            raise GyrotrackError(
                f"{event.truth.source}: a cut needs the column {missing[0]}, which neither the labels nor the "
                "particles have; name the particles' file with --particles (particles=). "
                "The columns pt, p, eta, phi, radius and z need vx, vy, vz, px, py, pz and q"
            )
        table = with_slopes(table, self.binning.axis)
        counted = (matches.hits >= self.rules.min_hits) & self.rules.cuts[ALL](table)
        for name, cut in self.rules.cuts.items():
            self.categories[name].add(matches, table, counted & cut(table))
        if "pt" in table and not self.rules.categories and self.binning.axis is None:
            self._hard.add(matches, table, counted & (table["pt"] > HARD_GEV))
        return counted

    def _add_fakes(self, tracks: Columns, is_fake: np.ndarray) -> None:
        self.fakes += int(is_fake.sum())
        for fakes in self._fakes.values():
            fakes.add(tracks, is_fake)

    def figures(self) -> dict[str, Any]:
        """The TrackML score, which no rule changes, and the figures under the rules."""
        tracks = sum(self.tracks_per_event)
        by_category = {name: counts.figures() for name, counts in self.categories.items()}
        return {
            "score": summarise(self.tallies)["score"],
            "events": len(self.tallies),
            "tracks": tracks,
            **_share("ghost_rate", self.fakes, tracks if self.complete else 0),
            **by_category.pop(ALL),
            "categories": by_category,
        }

    def histograms(self) -> dict[str, Histogram]:
        """Those that have entries."""
        histograms = {}
        if scores := [event.score for event in self.tallies if event.particles]:
            histograms["score"] = over_events("score", scores, least_range=0.01)
        for name, bins in self.binning.particles.items():
            series = {
                category: counts.efficiency[name].share() for category, counts in self.categories.items()
            }
            if self._hard.particles and name not in ("pt", "p"):
                series[HARD] = self._hard.efficiency[name].share()
            histograms[f"efficiency-{name}"] = Histogram(bins, series)
        if self.complete:
            sizes = {
                "particles": BinValues.counted(self.categories[ALL].efficiency["hits"].entries),
                "tracks": BinValues.counted(self._fakes["hits"].entries),
            }
            histograms["hit-multiplicity"] = Histogram(self.binning.particles["hits"], sizes)
            for name, fakes in self._fakes.items():
                histograms[f"fakes-{name}"] = Histogram(fakes.bins, {ALL: fakes.share()})
            series = {"observed": self._observed.share(), "predicted": self._predicted.mean()}
            histograms["calibration"] = Histogram(FAKE_PROBABILITY, series)
        return {
            name: each
            for name, each in histograms.items()
            if any(s.entries.any() for s in each.series.values())
        }


def _without_short_tracks(labels: np.ndarray, min_hits: int) -> np.ndarray:
    if min_hits <= 1:
        return labels
    _, track, hits = np.unique(labels, return_inverse=True, return_counts=True)
    return np.where(hits[track] >= min_hits, labels, NOISE)


def _share(name: str, passed: int, total: int) -> Figures:
    """With half of its Wilson interval as its error. None where there is nothing to count."""
    if not total:
        return {name: None, f"{name}_error": None}
    return {
        name: passed / total,
        f"{name}_error": float(wilson_errors(np.array(passed), np.array(total)).mean()),
    }


def _mean(name: str, sums: np.ndarray, count: int) -> Figures:
    """From Σx and Σx², with its standard error."""
    if not count:
        return {name: None, f"{name}_error": None}
    mean, mean_square = (sums / count).tolist()
    return {name: mean, f"{name}_error": (max(mean_square - mean**2, 0) / count) ** 0.5}
