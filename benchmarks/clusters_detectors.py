"""The clusterer's defaults on two real detectors, from x, y and z alone and by LHCb's metric."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import detectors
from gyrotrack import Clusterer, train_clusterer
from gyrotrack.cli.display import Bars
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.writers import write_table

NOISE_LABELS = {"velo": 0, "mpd-tpc": -1}
COLUMNS = ("Detector", *detectors.COLUMNS[2:])


def row(name: str, data: detectors.DataSet, cache: Path) -> list[str]:
    """The model is trained unless `cache` has it."""
    if not (folder := cache / name).exists():
        truth = {"label": "particle_id", "noise": NOISE_LABELS[name]}
        train_clusterer(data.train, folder, coordinates="x,y,z", progress=Bars(), **truth)
    model = Clusterer.load(folder, "cpu", threads=1)
    events = list(read_hits(data.test))
    found = [
        [np.full(len(hits.xyz), hits.event_id), hits.hit_id, model.find(hits.xyz) + 1] for hits in events
    ]
    result = cache / f"{name}.parquet"
    write_table(result, dict(zip(("event_id", "hit_id", "track_id"), np.hstack(found), strict=True)))
    (time_ms,) = detectors.milliseconds([detectors.TimedFinder(model.find, [(hits.xyz,) for hits in events])])
    return [name, *detectors.cells(data, result, time_ms)]


def rows(data: Path | None, cache: Path) -> Iterator[list[str]]:
    for name in NOISE_LABELS if data else ():
        yield row(name, detectors.experiments(data)[name], cache)
