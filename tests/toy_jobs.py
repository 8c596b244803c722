"""A job that needs no model: it sums x in each event. `python toy_jobs.py FOLDER OUTPUT...` runs it."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gyrotrack.batch.execution import HERE
from gyrotrack.batch.parts import Job, Summary
from gyrotrack.batch.tables import Run
from gyrotrack.core.progress import Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits
from gyrotrack.io.results import read_result

SCHEMA = pa.schema([("event_id", pa.int64()), ("total", pa.float64())])


@dataclass
class Sum(Job):
    """Each file that it works on is entered in `log`. One with a `.deadly` beside it kills that many workers."""

    log: Path
    factor: float = 1
    schemas: tuple = (SCHEMA,)

    @property
    def key(self):
        return self.factor

    def read(self, task):
        return read_hits(task)

    def write(self, items, appends, progress):
        summary = Summary({"events": 0})
        for hits in items:
            file = Path(hits.source)
            with self.log.open("a") as log:
                print(file.name, file=log)
            deadly = file.with_suffix(".deadly")
            if deadly.exists() and self.log.read_text().count(file.name) <= int(deadly.read_text()):
                os.kill(os.getpid(), signal.SIGKILL)
            for append in appends:
                append({"event_id": [hits.event_id or 0], "total": [self.factor * hits.xyz[:, 0].sum()]})
            summary.totals["events"] += 1
            summary.events.append(hits.event_id or 0)
            summary.stride = hits.stride
        return summary


class Listener(Progress):
    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)


def events(folder, count):
    """Event i sums to i + 1."""
    folder.mkdir()
    for i in range(count):
        (folder / f"event{i:09d}-hits.csv").write_text(f"x,y,z\n{i},0,0\n1,0,0\n")
    return folder


def run(folder, *outputs, spread=HERE, factor=1, overwrite=False, progress=None):
    """The names of the files that were worked on."""
    job = Sum(folder.with_name("log"), factor, (SCHEMA,) * len(outputs))
    job.log.write_text("")
    Run(find_files([folder], "hits", outputs), outputs, spread, overwrite).finish(job, progress or Listener())
    return job.log.read_text().split()


def sums(output):
    table = read_result(output)
    return list(zip(table["event_id"].to_pylist(), table["total"].to_pylist(), strict=True))


def expected(count):
    return [(i, i + 1) for i in range(count)]


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
