"""Tagging the jets of many files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gyrotrack.batch.models import Model
from gyrotrack.batch.parts import Job, Summary
from gyrotrack.core.progress import Progress
from gyrotrack.io.jets import JetSource, jet_source
from gyrotrack.io.names import Names
from gyrotrack.io.table.reading import File
from gyrotrack.io.table.writers import Append
from gyrotrack.jets.jobs import append_scores
from gyrotrack.jets.tagger import Tagger
from gyrotrack.kernels.threads import use_threads


@dataclass
class TagJets(Job):
    model: Model[Tagger]
    names: Names
    threads: int | None
    schemas: Sequence[pa.Schema]

    @property
    def key(self) -> object:
        return "jets", self.model.digest, self.names

    def read(self, task: File) -> Iterator[JetSource]:
        yield jet_source(task, self.names)

    def write(self, items: Iterable[JetSource], appends: Sequence[Append], progress: Progress) -> Summary:
        tagger = self.model.load()
        with use_threads(self.threads):
            return Summary(append_scores(tagger, tagger.open(list(items)), appends[0], progress), stride=1)
