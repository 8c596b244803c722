"""A job that needs no model: it sums x in each event. `python toy_jobs.py FOLDER OUTPUT...` runs it."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gyrotrack import GyrotrackError
from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.events import EventAnswer, EventJob
from gyrotrack.batch.execution import HERE
from gyrotrack.batch.run import run_job
from gyrotrack.core.progress import Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits
from gyrotrack.io.results import read_result

SCHEMA = pa.schema([("event_id", pa.int64()), ("total", pa.float64())])


@dataclass
class Sum(EventJob):
    """Each file that it works on is entered in `log`. One with a `.deadly` beside it kills that many workers.

    It refuses an event whose sum is negative.
    """

    log: Path
    factor: float = 1
    schemas: tuple = (SCHEMA,)
    force: bool = False

    command = "sum"
    model = None

    @property
    def settings(self):
        return {"factor": self.factor, "force": self.force}

    def read(self, task, position):
        return read_hits(task, position=position)

    def answer(self, event):
        file = Path(event.source)
        with self.log.open("a") as log:
            print(file.name, file=log)
        deadly = file.with_suffix(".deadly")
        if deadly.exists() and self.log.read_text().count(file.name) <= int(deadly.read_text()):
            os.kill(os.getpid(), signal.SIGKILL)
        if (total := event.xyz[:, 0].sum()) < 0 and not self.force:
            raise GyrotrackError("is negative")
        return EventAnswer([{"total": [self.factor * total]}] * len(self.schemas), {})


class Listener(Progress):
    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)

    @property
    def errors(self):
        """Without the word on waiting that a cluster may cause while it restarts its workers."""
        return [line for line in self.lines if line.startswith("error")]


def events(folder, count):
    """Event i sums to i + 1."""
    folder.mkdir()
    for i in range(count):
        (folder / f"event{i:09d}-hits.csv").write_text(f"x,y,z\n{i},0,0\n1,0,0\n")
    return folder


def run(folder, *outputs, execution=HERE, factor=1, force=False, overwrite=False, progress=None):
    """The names of the files that were worked on."""
    job = Sum(folder.with_name("log"), factor, (SCHEMA,) * len(outputs), force)
    job.log.write_text("")
    files = find_files([folder], "hits", outputs)
    with claim_outputs(outputs, files, execution, overwrite) as destination:
        run_job(job, files, destination, progress or Listener())
    return job.log.read_text().split()


def sums(output):
    table = read_result(output)
    return list(zip(table["event_id"].to_pylist(), table["total"].to_pylist(), strict=True))


def expected(count):
    return [(i, i + 1) for i in range(count)]


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
