"""One pass over a result and its hits, which gathers all that the report shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, Hits, SharedHits, Truth, once_for_each_track, rows_of
from gyrotrack.core.progress import Progress
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_described
from gyrotrack.io.names import Names
from gyrotrack.io.results import TrackResult
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.counts import TrackCounts, TruthCounts
from gyrotrack.tracking.evaluation.histograms import Histogram
from gyrotrack.tracking.evaluation.labelled_tracks import ParticleReader
from gyrotrack.tracking.evaluation.peaks import MassPeaks
from gyrotrack.tracking.evaluation.resolutions import ResidualSample
from gyrotrack.tracking.evaluation.rules import ScoringRules
from gyrotrack.tracking.fit.ordering import flight_order
from gyrotrack.tracking.tracker import Tracker


class ShownEvent(NamedTuple):
    """`labels` (n,) are the tracks of `xyz` (n, 3), one below their ids in the result. `fits` has a row for each.

    `flight` lists the hits on tracks, by track and along it. `fakes` are those tracks' labels, if they are known.
    """

    source: str
    xyz: np.ndarray
    labels: np.ndarray
    flight: np.ndarray
    fits: Columns | None
    fakes: np.ndarray | None


@dataclass
class LabelledSample:
    """The events whose labels are complete, or those whose labels are partial."""

    counts: TruthCounts
    residuals: ResidualSample = field(default_factory=ResidualSample)
    hits: int = 0
    labelled_hits: int = 0

    @property
    def prefix(self) -> str:
        """Of the names of its plots and tables."""
        return "" if self.counts.complete else "partial-"

    def histograms(self) -> dict[str, Histogram]:
        return self.counts.histograms() | self.residuals.histograms()


class Survey(NamedTuple):
    """`shown` is None if the event that was asked for has no hits."""

    tracks: TrackCounts
    peaks: MassPeaks
    samples: list[LabelledSample]
    shown: ShownEvent | None

    def histograms(self) -> dict[str, Histogram]:
        labelled = {s.prefix + name: each for s in self.samples for name, each in s.histograms().items()}
        return labelled | self.tracks.histograms() | self.peaks.histograms()


def survey_tracks(
    files: Sequence[File],
    result: Path,
    truth_files: Sequence[File],
    particle_files: Sequence[File],
    *,
    tracker: Tracker | None,
    field_tesla: float | None,
    rules: ScoringRules,
    shown_event: int | None,
    names: Names,
    force: bool,
    progress: Progress,
) -> Survey:
    """Labels come from the `truth_files` if there are any, and else from the hits' own file or that beside it."""
    found = TrackResult(result, force)
    reader = ParticleReader(files, truth_files, particle_files, rules.columns, names)
    tracks = TrackCounts()
    peaks = MassPeaks()
    samples = {complete: LabelledSample(TruthCounts(rules, complete)) for complete in (True, False)}
    shown = None
    for hits, truth, particles in progress.track(read_described(files, truth_files, names), "events"):
        labels, shared = found.memberships(hits)
        on_tracks, all_labels = once_for_each_track(hits, labels, shared)
        xyz = on_tracks.xyz
        with error_context(hits.source):
            fits = tracker.fit(xyz, all_labels, field_tesla=field_tesla, force=force) if tracker else None
        tracks.add(labels, fits, shared)
        if tracker and fits:
            peaks.add(fits, field_tesla or tracker.field_tesla)
        fakes = None
        if truth and len(truth.hit_id):
            sample = samples[len(truth.hit_id) == len(labels)]
            sample.hits += len(labels)
            sample.labelled_hits += len(truth.hit_id)
            rows = _labelled_rows(hits, truth)
            labelled = reader.labelled_tracks(labels[rows], truth, particles, _among(shared, rows))
            matches, counted = sample.counts.add(labelled, fits)
            if tracker and fits and particles:
                sample.residuals.add(
                    fits, matches, counted, particles.columns, field_tesla or tracker.field_tesla
                )
            if sample.counts.complete:
                fakes = matches.track_id[matches.majority == 0]
        if shown is None and len(labels) and shown_event in (None, hits.event_id):
            shown = ShownEvent(hits.source, xyz, all_labels, flight_order(xyz, all_labels), fits, fakes)
    return Survey(tracks, peaks, [sample for sample in samples.values() if sample.hits], shown)


def _among(shared: SharedHits, rows: np.ndarray) -> SharedHits:
    """For the selection `rows` of the hits."""
    place = rows_of(shared.rows, rows)
    return SharedHits(*(column[place != ABSENT] for column in shared._replace(rows=place)))


def _labelled_rows(hits: Hits, truth: Truth) -> np.ndarray:
    rows = rows_of(truth.hit_id, hits.hit_id)
    if np.any(rows == ABSENT):
        raise GyrotrackError(
            f"{truth.source}: labels hit {truth.hit_id[rows == ABSENT][0]}, which {hits.source} lacks"
        )
    return rows
