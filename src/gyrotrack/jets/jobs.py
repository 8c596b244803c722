"""Files of jets to a table of scores, or of the points at which a tagger puts them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.batch.job import TableJob, TaskSummary
from gyrotrack.batch.models import JobModel
from gyrotrack.batch.run import run_job
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jets import BATCH_JETS, JetSource, jet_files, jet_source, jet_sources, paths_in
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.provenance import SpotSums
from gyrotrack.io.table.writers import PARQUET_SUFFIXES, Append
from gyrotrack.jets.results import with_spot_sums

if TYPE_CHECKING:  # torch takes seconds to import, so a bad name is refused first
    from gyrotrack.jets.tagger import Tagger

_Batch = tuple[Mapping[str, Any], Mapping[str, int]]  # some jets' columns, and what they add to the totals


def tag_files(
    tagger: "str | Path | Tagger",
    inputs: Any,
    output: str | Path,
    *,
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
    """Write a row for each jet, in input order: `file_index`, `entry` in that file, and a score for each class.

    Parameters
    ----------
    tagger
        A shipped tagger's name, a model folder, or a `Tagger`.
    inputs
        Files of jets, or folders or archives of them, or jets in memory as `Tagger.predict` takes them.
    output
        A .csv, .csv.gz, .parquet or .root file.
    force
        Also score jets outside the tagger's range, which otherwise get NaN.
    names, workers, shard, scheduler, device, threads, overwrite, progress
        As `gyrotrack.find_tracks` takes them.

    Returns
    -------
    The numbers of files and jets, and of the jets that have no scores.

    Example
    -------
    >>> tag_files("top", "jets.parquet", "top-scores.parquet")
    """
    execution = Execution.of(workers, shard, scheduler)

    def job(model: "JobModel[Tagger]") -> TagJets:
        scores = [(name, pa.float32()) for name in model.load().columns]
        schema = pa.schema([("file_index", pa.int32()), ("entry", pa.int64()), *scores])
        return TagJets(model, [schema], names, force)

    return _run(job, tagger, inputs, Path(output), execution, device, threads, overwrite, progress)


def embed_files(
    tagger: "str | Path | Tagger",
    inputs: Any,
    output: str | Path,
    *,
    tangent: bool = False,
    force: bool = False,
    names: Names = AS_GIVEN,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> int:
    """Write a row for each jet, in input order, with the points at which a tagger puts it and its particles.

    `jet_x0`, … are the jet's point. `part_x0`, … list its particles' points, by falling pT, and `part_index`
    their places in the input.

    Parameters
    ----------
    tagger, inputs, force, names, workers, shard, scheduler, threads, overwrite, progress
        As `tag_files` takes them.
    output
        A .parquet file.
    tangent
        Write the vectors at the origin that lead to the points.

    Returns
    -------
    The number of jets.

    Example
    -------
    >>> embed_files("top", "jets.parquet", "embedded.parquet")
    """
    output = Path(output)
    if not output.name.lower().endswith(PARQUET_SUFFIXES):
        raise GyrotrackError(f"{output}: end the name with .parquet, which can hold a list for each jet")
    execution = Execution.of(workers, shard, scheduler)

    def job(model: "JobModel[Tagger]") -> EmbedJets:
        from gyrotrack.jets.analysis.embedding import embedding_schema

        return EmbedJets(model, [embedding_schema(model.load(), tangent)], names, force, tangent)

    return _run(job, tagger, inputs, output, execution, "cpu", threads, overwrite, progress)["jets"]


def _run(
    make_job: Callable[["JobModel[Tagger]"], "_JetJob"],
    tagger: Any,
    inputs: Any,
    output: Path,
    execution: Execution,
    device: str,
    threads: int | None,
    overwrite: bool,
    progress: Progress,
) -> dict[str, int]:
    if isinstance(inputs, Iterator):  # such as Path.glob's
        inputs = list(inputs)
    paths = paths_in(inputs)
    if not paths and replace(execution, workers=None) != HERE:
        raise GyrotrackError("jets in memory cannot be shared out; write them to files first")
    files = jet_files(paths, [output]) if paths else []
    with claim_outputs([output], files, execution, overwrite) as destination:
        from gyrotrack.jets.tagger import JOB, Tagger

        job = make_job(JobModel.of(tagger, Tagger, JOB, device, threads, destination.staging))
        job.own_columns = job.model.load().card.inputs.own_columns
        if not paths:
            (job.in_memory,) = jet_sources(inputs, job.names, job.own_columns)
        totals = run_job(job, files or ["jets in memory"], destination, progress)
        for line in _explain(job.model.load(), totals):
            progress.say(line)
        return totals


@dataclass
class _JetJob(TableJob):
    """Its tables begin with `file_index`, which plays the part of an event number."""

    model: "JobModel[Tagger]"
    schemas: Sequence[pa.Schema]
    names: Names
    force: bool

    in_memory: JetSource | None = field(default=None, kw_only=True)
    own_columns: Sequence[str] = field(default=(), kw_only=True)  # that the tagger reads beside JetClass's

    def batches(self, source: JetSource) -> Iterator[_Batch]:
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        return {"names": self.names, "force": self.force}

    def read(self, task: Any, position: int) -> Iterator[tuple[JetSource, int]]:
        yield self.in_memory or jet_source(task, self.names, self.own_columns), position

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> TaskSummary:
        ((source, position),) = items
        spot_sums: SpotSums = {}
        (source,) = self.model.load().open([with_spot_sums(source, spot_sums)])
        totals = Counter(files=1)
        entry = 0
        for columns, counts in progress.track(self.batches(source), "jets", -(-source.jets // BATCH_JETS)):
            jets = counts["jets"]
            place = {"file_index": np.full(jets, position, np.int32), "entry": np.arange(entry, entry + jets)}
            appends[0]({**columns, **place})
            totals.update(counts)
            entry += jets
        return TaskSummary(dict(totals), spot_sums={position: spot_sums}, stride=1)


class TagJets(_JetJob):
    command = "jets tag"
    counted = ("files", "jets", "jets_without_scores", "jets_outside_range", "jets_outside_pt_range")

    def batches(self, source: JetSource) -> Iterator[_Batch]:
        for scores, counts in self.model.load().stream(source, self.force):
            yield dict(zip(self.schemas[0].names[2:], scores.T, strict=True)), counts


@dataclass
class EmbedJets(_JetJob):
    tangent: bool

    command = "jets embed"
    counted = ("files", "jets")

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"tangent": self.tangent}

    def batches(self, source: JetSource) -> Iterator[_Batch]:
        from gyrotrack.jets.analysis.embedding import embedding_batches

        for batch in embedding_batches(self.model.load(), [source], self.tangent, self.force):
            counts = {"jets": len(batch), "jets_without_points": int(np.isnan(batch["jet_x0"]).sum())}
            yield dict(zip(batch.column_names, batch.columns, strict=True)), counts


def _explain(tagger: "Tagger", totals: Mapping[str, int]) -> Iterator[str]:
    yield from tagger.guard.explain(totals)
    if missing := totals.get("jets_without_points"):
        yield f"{missing} of {totals['jets']} jets get NaN points, as they would get NaN scores; tagging says why"
