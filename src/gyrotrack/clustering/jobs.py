"""Finding and scoring clusters, from files to a file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.events import EventAnswer, EventJob
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.models import JobModel
from gyrotrack.batch.run import run_job
from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.describing.description import detail_schemas
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import JOB
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.hypertrack.score import for_clusters, summarise
from gyrotrack.io.clouds import CLUSTER, EVENT, IDS, POINT, RESULT, Cloud, Layout, read_clouds
from gyrotrack.io.discovery import Paths, as_paths, find_files
from gyrotrack.io.formats.archives import File
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.numbering import distinct_events
from gyrotrack.io.results import EventPoints, EventResult
from gyrotrack.io.table.reading import Columns
from gyrotrack.io.table.shards import marked
from gyrotrack.io.table.writers import check_table_name

USUAL_LAYOUT = Layout()


def find_clusters(
    model: str | Path | Clusterer,
    inputs: Paths,
    output: str | Path,
    *,
    details: bool = False,
    event: str = EVENT,
    force: bool = False,
    names: Names = AS_GIVEN,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write a row for each point with its cluster, counted from 0; -1 is noise.

    Parameters
    ----------
    model
        A model folder, `tracks`, `calorimeter`, `vertices`, `decays`, or a `Clusterer`.
    inputs
        Tables with the model's columns, or folders or archives of them.
    output
        A .csv, .csv.gz, .parquet or .root file.
    details
        Also write `Clusterer.describe`'s row for each cluster, to the output's name with `-clusters`, and a row for
        each event, with `-events`.
    event
        The column of event numbers. Without it, a file is one event.
    force, names, workers, shard, scheduler, device, threads, overwrite, progress
        As `find_tracks` takes them.

    Returns
    -------
    The numbers of events, points and clusters.

    Example
    -------
    >>> gyrotrack.simulate_clouds("calorimeter", "showers.parquet", 2)
    >>> gyrotrack.find_clusters("calorimeter", "showers.parquet", "clusters.parquet")
    """
    outputs = cluster_outputs(Path(output), details)
    files = find_files(inputs, "hits", outputs)
    with claim_outputs(outputs, files, Execution.of(workers, shard, scheduler), overwrite) as destination:
        clusterer = JobModel.of(model, Clusterer, JOB, device, threads, destination.staging)
        roles = clusterer.load().card.settings.inputs
        layout = Layout(event, names=names, optional=roles.optional)
        job = FindClusters(roles.columns, roles.coordinates, layout, clusterer, force)
        if details:
            job.schemas = (RESULT, *detail_schemas(clusterer.load().parts))
        return run_job(job, files, destination, progress)


def cluster_outputs(output: Path, details: bool) -> list[Path]:
    """The tables that `find_clusters` writes."""
    check_table_name(output)
    return [output, marked(output, "-clusters"), marked(output, "-events")] if details else [output]


def save_with_reference(
    model: Clusterer, inputs: Paths, folder: Path, layout: Layout, overwrite: bool, progress: Progress
) -> None:
    """`clusters reference`."""
    paths = as_paths(inputs)
    check_model_output(folder, JOB, overwrite, paths)
    roles = model.card.settings.inputs
    layout = replace(layout, optional=roles.optional)
    clouds = read_clouds(find_files(paths, "hits"), roles.columns, layout, coordinates=roles.coordinates)
    model.with_reference(cloud.values for cloud in progress.track(clouds, "events")).save(folder, overwrite)


@dataclass
class CloudJob(EventJob):
    """Any way of clustering the `columns` of each event. A unit of length applies to the `coordinates`."""

    columns: Sequence[str]
    coordinates: Sequence[str]
    layout: Layout

    schemas: Sequence[pa.Schema] = field(default=(RESULT,), kw_only=True)

    counted = ("events", "points", "clusters")

    def cluster(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        """Each point's label and probability."""
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        columns = {"columns": self.columns, "coordinates": self.coordinates, "optional": self.layout.optional}
        return columns | {"names": self.layout.all_names}

    def read(self, task: File, position: int) -> Iterable[Cloud]:
        return read_clouds(
            [task], self.columns, self.layout, coordinates=self.coordinates, first_position=position
        )

    def points(self, event: Cloud) -> tuple[np.ndarray, np.ndarray]:
        return event.point_id, event.values

    def answer(self, event: Cloud) -> EventAnswer:
        return self._answer(event, *self.cluster(event.values))

    def _answer(self, event: Cloud, labels: np.ndarray, probability: Any, *details: Columns) -> EventAnswer:
        totals = {"points": len(labels), "clusters": len(np.unique(labels[labels != NOISE]))}
        return EventAnswer(
            [{POINT: event.point_id, CLUSTER: labels, "probability": probability}, *details], totals
        )


@dataclass
class FindClusters(CloudJob):
    model: JobModel[Clusterer]
    force: bool

    command = "clusters find"

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"force": self.force}

    def cluster(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        return self.model.load().find_with_probability(values, force=self.force)

    def answer(self, event: Cloud) -> EventAnswer:
        if len(self.schemas) == 1:
            return super().answer(event)
        described = self.model.load().describe(event.values, force=self.force)
        return self._answer(
            event, described.labels, described.probability, described.clusters, described.row()
        )


def labelled(cloud: Cloud) -> LabelledCloud:
    with error_context(cloud.source):
        return LabelledCloud.of(cloud.values, np.asarray(cloud.label), cloud.weight)._replace(
            targets=cloud.targets
        )


def read_examples(
    data: Paths,
    columns: Sequence[str],
    layout: Layout,
    progress: Progress = SILENT,
    coordinates: Sequence[str] | None = None,
) -> list[LabelledCloud]:
    """All labelled clouds in these files, folders and archives."""
    files = progress.track(find_files(data, "hits"), "reading")
    return list(map(labelled, read_clouds(files, columns, layout, labelled=True, coordinates=coordinates)))


def score_clusters(
    truth: Paths,
    result: str | Path,
    layout: Layout = USUAL_LAYOUT,
    progress: Progress = SILENT,
    *,
    force: bool = False,
) -> dict[str, float | int]:
    """Score `result`, or its shards, on every event of `truth`. With `force`, even if its points differ."""
    result = Path(result)
    found = EventResult(result, ["clusters find", "clusters baseline"], {CLUSTER: int}, IDS, force)
    files = find_files(truth, "hits", result=result)
    for position, file in enumerate(files):
        found.check_file(file, position, layout.all_names, partial(_points, found, file, position))
    tallies = []
    for cloud in distinct_events(read_clouds(progress.track(files, "scoring"), [], layout, labelled=True)):
        if len(cloud.point_id):
            clusters = found.column(CLUSTER, cloud, cloud.point_id, all_points=cloud.whole)
            tallies.append(labelled(cloud).tally(np.maximum(clusters, NOISE)))
    if not any(event.particles for event in tallies):
        raise GyrotrackError(f"{truth}: has no cluster with any weight, so there is no score")
    return for_clusters(summarise(tallies))


def _points(found: EventResult, file: File, position: int, names: Names) -> Iterator[EventPoints]:
    """A file's events, read as the job that wrote `found` read its own."""
    settings = found.provenance.settings if found.provenance else {}
    job = CloudJob(
        settings["columns"],
        settings["coordinates"],
        Layout(names=names, optional=settings.get("optional", ())),
    )
    for cloud in job.read(file, position):
        yield EventPoints(cloud, *job.points(cloud))
