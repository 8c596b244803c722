"""One pass over a result and its hits, which gathers all that the report shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import ABSENT, Hits, Particles, SharedHits, Truth, once_for_each_track, rows_of
from gyrotrack.core.progress import Progress
from gyrotrack.io.formats.archives import File
from gyrotrack.io.hits import read_described
from gyrotrack.io.names import Names
from gyrotrack.io.results import TrackResult
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.binning import Binning, look_ahead
from gyrotrack.tracking.evaluation.counts import TrackCounts, TruthCounts
from gyrotrack.tracking.evaluation.histograms import Histogram
from gyrotrack.tracking.evaluation.labelled_tracks import LabelledTracks, ParticleReader
from gyrotrack.tracking.evaluation.peaks import MassPeaks
from gyrotrack.tracking.evaluation.resolutions import ResidualSample, prompt_perigees
from gyrotrack.tracking.evaluation.rules import ScoringRules
from gyrotrack.tracking.evaluation.shown import ShownEvent, as_shown
from gyrotrack.tracking.tracker import Tracker


class _FittedEvent(NamedTuple):
    """`xyz` and `all_labels` list a shared hit once for each of its tracks."""

    hits: Hits
    labels: np.ndarray
    shared: SharedHits
    xyz: np.ndarray
    all_labels: np.ndarray
    fits: Columns | None
    labelled: LabelledTracks | None
    particles: Particles | None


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

    def fitted() -> Iterator[_FittedEvent]:
        for hits, truth, particles in progress.track(read_described(files, truth_files, names), "events"):
            labels, shared = found.memberships(hits)
            on_tracks, all_labels = once_for_each_track(hits, labels, shared)
            xyz = on_tracks.xyz
            with error_context(hits.source):
                fits = tracker.fit(xyz, all_labels, field_tesla=field_tesla, force=force) if tracker else None
            labelled = None
            if truth and len(truth.hit_id):
                rows = _labelled_rows(hits, truth)
                labelled = reader.labelled_tracks(labels[rows], truth, particles, _among(shared, rows))
            yield _FittedEvent(hits, labels, shared, xyz, all_labels, fits, labelled, particles)

    first, events = look_ahead(fitted(), lambda event: len(event.labels))
    binning = Binning.of(
        [event.labelled for event in first if event.labelled],
        [event.all_labels for event in first],
        [event.fits for event in first if event.fits],
    )
    general = tracker.trajectories if tracker else None
    tesla = field_tesla or (tracker.field_tesla if tracker else None) or 0.0
    true_parameters = general.true_parameters if general else partial(prompt_perigees, tesla=tesla)
    has_perigees = tesla and (general is None or general.is_about_z)
    tracks = TrackCounts(binning)
    peaks = MassPeaks()
    samples = {complete: LabelledSample(TruthCounts(rules, complete, binning)) for complete in (True, False)}
    shown = None
    for hits, labels, shared, xyz, all_labels, fits, labelled, particles in events:
        tracks.add(labels, fits, shared)
        if fits and has_perigees:
            peaks.add(fits, tesla)
        fakes = None
        if labelled:
            sample = samples[len(labelled.labels) == len(labels)]
            sample.hits += len(labels)
            sample.labelled_hits += len(labelled.labels)
            matches, counted = sample.counts.add(labelled, fits)
            if fits and particles:
                sample.residuals.add(fits, matches, counted, particles.columns, true_parameters)
            if sample.counts.complete:
                fakes = matches.track_id[matches.majority == 0]
        if shown is None and len(labels) and shown_event in (None, hits.event_id):
            shown = as_shown(hits.source, xyz, all_labels, fits, fakes, general)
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
