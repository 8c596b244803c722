"""Training, finding and scoring clusters from files to files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from gyrotrack.clustering.labelled import Labelled
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE, claim_event, rows_of
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import for_clusters, summarise
from gyrotrack.io.clouds import CLUSTER, EVENT, IDS, POINT, RESULT, Cloud, Layout, read_clouds
from gyrotrack.io.discovery import find_files
from gyrotrack.io.results import Result
from gyrotrack.io.table.writers import Append, table_writer

Finder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]


def labelled(cloud: Cloud) -> Labelled:
    with error_context(cloud.source):
        return Labelled.of(cloud.values, np.asarray(cloud.label), cloud.weight)


def read_examples(
    data: Iterable[Path], columns: Sequence[str], layout: Layout, progress: Progress = SILENT
) -> list[Labelled]:
    """All labelled clouds in these files, folders and zips."""
    files = progress.track(find_files(data, "hits"), "reading")
    return [labelled(cloud) for cloud in read_clouds(files, columns, layout, labelled=True)]


def _distinct(clouds: Iterable[Cloud]) -> Iterator[Cloud]:
    sources: dict[int, str] = {}
    for cloud in clouds:
        claim_event(sources, cloud.event_id, cloud.source)
        yield cloud


def write_clusters(find: Finder, clouds: Iterable[Cloud], output: Path) -> dict[str, int]:
    """Write a row for each point, and return the totals. `find` gives labels, and probabilities if it has any."""
    with table_writer(output, RESULT) as append:
        return append_clusters(find, _distinct(clouds), append)


def append_clusters(find: Finder, clouds: Iterable[Cloud], append: Append) -> dict[str, int]:
    totals = {"events": 0, "points": 0, "clusters": 0}
    for cloud in clouds:
        with error_context(cloud.source):
            labels, chances = find(cloud.values)
        ids = {EVENT: np.full(len(labels), cloud.event_id), POINT: cloud.point_id, CLUSTER: labels}
        append(ids | {"probability": [None] * len(labels) if chances is None else chances})
        totals["events"] += 1
        totals["points"] += len(labels)
        totals["clusters"] += len(np.unique(labels[labels != NOISE]))
    return totals


def score_clusters(
    truth: Path, result: Path, layout: Layout, progress: Progress = SILENT
) -> dict[str, float | int]:
    """Score `result`, or its shards, on every event of `truth`."""
    found, tallies = Result(result, {CLUSTER: int}, IDS), []
    files = progress.track(find_files([truth], "hits"), "scoring")
    for cloud in _distinct(read_clouds(files, [], layout, labelled=True)):
        if not len(cloud.point_id):
            continue
        answer = found.take(cloud.event_id, cloud.source)
        if answer is None or np.any((rows := rows_of(cloud.point_id, answer[POINT])) < 0):
            raise GyrotrackError(
                f"{result}: lacks points of {cloud.source}; list noise with {CLUSTER} {NOISE}"
            )
        tallies.append(labelled(cloud).tally(np.maximum(answer[CLUSTER][rows], NOISE)))
    if not any(event.particles for event in tallies):
        raise GyrotrackError(f"{truth}: has no cluster with any weight, so there is no score")
    return for_clusters(summarise(tallies))
