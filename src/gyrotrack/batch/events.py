"""Finding tracks and clusters in many files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from gyrotrack.batch.models import Model
from gyrotrack.batch.parts import Job, Summary
from gyrotrack.core.events import Hits, claim_event
from gyrotrack.core.progress import Progress
from gyrotrack.io.clouds import RESULT, Cloud, Layout, read_clouds
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import Names
from gyrotrack.io.table.reading import File
from gyrotrack.io.table.writers import Append

if TYPE_CHECKING:  # each command imports only its own model's code
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.tracking.tracker import Tracker

E = TypeVar("E", Hits, Cloud)


@dataclass
class FindTracks(Job):
    """A second schema asks for the tracks' fits."""

    model: "Model[Tracker]"
    names: Names
    schemas: Sequence[pa.Schema]

    @property
    def key(self) -> object:
        return "tracks", self.model.digest, self.model.options[0], self.names, [s.names for s in self.schemas]

    def read(self, task: File) -> Iterable[Hits]:
        return read_hits(task, self.model.load().extra_inputs, self.names)

    def write(self, items: Iterable[Hits], appends: Sequence[Append], progress: Progress) -> Summary:
        from gyrotrack.tracking.jobs import write_tracks

        summary = Summary()
        summary.totals = write_tracks(self.model.load(), _noted(items, summary, progress), *appends)
        return summary


@dataclass
class FindClusters(Job):
    model: "Model[Clusterer]"
    layout: Layout
    schemas = (RESULT,)

    @property
    def key(self) -> object:
        return "clusters", self.model.digest, self.model.options[0], self.layout

    def read(self, task: File) -> Iterable[Cloud]:
        return read_clouds([task], self.model.load().columns, self.layout)

    def write(self, items: Iterable[Cloud], appends: Sequence[Append], progress: Progress) -> Summary:
        from gyrotrack.clustering.jobs import append_clusters

        summary, find = Summary(), self.model.load().find_with_probability
        summary.totals = append_clusters(find, _noted(items, summary, progress), *appends)
        return summary


def _noted(events: Iterable[E], summary: Summary, progress: Progress) -> Iterator[E]:
    """One file's events, entered in its summary. They get a bar of their own if there are several."""
    sources: dict[int, str] = {}

    def noting() -> Iterator[E]:
        for event in events:
            claim_event(sources, event.event_id or 0, event.source)
            summary.events.append(event.event_id or 0)
            summary.stride = event.stride
            yield event

    coming = noting()
    yield from islice(coming, 1)
    for second in islice(coming, 1):
        yield from progress.track(chain([second], coming), "events")
