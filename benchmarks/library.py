"""The exported library beside `Tracker.find` and `Tracker.fit` on one thread: CPU time, and what differs."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from gyrotrack import ExportedTracker, Tracker, export_tracker
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits


def least_ms(calls, arguments, repeats):
    """Of each call, taken in turns."""
    times = np.empty((repeats, len(calls)))
    for repeat, place in np.ndindex(times.shape):
        start = time.process_time()
        calls[place](*arguments, force=True)
        times[repeat, place] = time.process_time() - start
    return 1e3 * times.min(0)


def rows(model, events, repeats):
    tracker = replace(Tracker.load(model, "cpu", threads=1))  # a copy stays with the pass in Python
    with tempfile.TemporaryDirectory() as scratch:
        export_tracker(tracker, Path(scratch, "library"))
        library = ExportedTracker(Path(scratch, "library"))
    for xyz in events:
        labels = tracker.find(xyz, force=True)
        row = [model, f"{len(xyz):,}", str((library.find(xyz, force=True) != labels).sum())]
        for call, arguments in (("find", [xyz]), ("fit", [xyz, labels])):
            python, native = least_ms([getattr(tracker, call), getattr(library, call)], arguments, repeats)
            row += [f"{python:.2f}", f"{native:.2f}", f"{native / python:.2f}"]
        yield row


def main(options):
    parser = argparse.ArgumentParser(prog="python -m benchmarks library", description=__doc__)
    parser.add_argument("hits", nargs="+", type=Path, help="files of hits; the first event of each is timed")
    parser.add_argument("--models", nargs="+", default=["fast", "accurate"])
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args(options)
    events = [next(iter(read_hits(file))).xyz.astype(np.float32) for file in find_files(given.hits, "hits")]
    header = [
        "Model",
        "Hits",
        "Labels that differ",
        "`find`, ms",
        "Library",
        "Ratio",
        "`fit`, ms",
        "Library",
        "Ratio",
    ]
    print_table(header, (row for model in given.models for row in rows(model, events, given.repeats)))
