"""A job's output tables: whether they may be written, and how finished ones take their places."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gyrotrack.batch.execution import Execution
from gyrotrack.core.atomic import remove
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.locks import lock_output
from gyrotrack.core.outputs import check_file, refuse_inputs
from gyrotrack.core.unfinished import Unfinished, unfinished_work
from gyrotrack.io.experiments.siblings import companions
from gyrotrack.io.formats.archives import File
from gyrotrack.io.table.own_results import is_result
from gyrotrack.io.table.provenance import Provenance, check_sidecar, file_provenance, publish, remove_result
from gyrotrack.io.table.shards import INCOMPLETE, finished_shards, legacy_job_file, marked, unmarked
from gyrotrack.io.table.writers import check_table_name


@dataclass(frozen=True)
class Destination:
    """`outputs` as the user named them, and all the `inputs` that they must not replace."""

    outputs: Sequence[Path]
    inputs: Sequence[File]
    execution: Execution
    overwrite: bool
    unfinished: Unfinished

    @property
    def files(self) -> list[Path]:
        """What this run writes: the outputs, or its shard of each."""
        return list(map(self.execution.file, self.outputs))

    @property
    def staging(self) -> Path:
        """A folder that lasts as long as this run."""
        return self.unfinished.place_for("staging").with_suffix(".partial")

    def staged(self, table: int) -> Path:
        """Where a table is written before it is published."""
        return self.staging / str(table) / self.files[table].name

    def check(self) -> None:
        for file in dict.fromkeys([*self.outputs, *self.files]):
            if file.exists():
                refuse_inputs(file, [other for each in self.inputs for other in companions(each)])
                left_by_killed_run = self._placed_note(file).exists()
                check_file(file, self.overwrite or left_by_killed_run, self.inputs)
            check_sidecar(file)
        for output in filter(self._is_named_by_job, self.outputs[1:]):
            for file in filter(Path.exists, (output, self.execution.file(output))):
                if not _provenance_or_none(file) and not is_result(file):
                    raise GyrotrackError(
                        f"{file}: was not written by gyrotrack, so it is not replaced; "
                        "move it away, or choose another name for the result"
                    )

    def _is_named_by_job(self, output: Path) -> bool:
        """Such as `tracks-fits.csv` beside `tracks.csv`. The user may not know that it is about to be written."""
        stem, _, suffix = marked(self.outputs[0], "*").name.rpartition("*")
        return output.name.startswith(f"{stem}-") and output.name.endswith(suffix)

    def publish(self, provenance: Provenance | None) -> None:
        """The first table goes last, so that where it stands, all do."""
        self.check()
        for table, file in reversed(list(enumerate(self.files))):
            self._placed_note(self.staged(table)).touch()
            publish(self.staged(table), file, provenance)
            legacy_job_file(file).unlink(missing_ok=True)
            if is_incomplete_result(earlier := marked(file, INCOMPLETE)):
                remove_result(earlier)
        if self.execution.shard:
            self._retire_old_outputs()

    def publish_incomplete(self, provenance: Provenance) -> str:
        """Keep the tables under another name, and say where. No file of the user's gives way to them."""
        files = [marked(file, INCOMPLETE) for file in self.files]
        for file in files:
            if file.exists() and not is_incomplete_result(file):
                return f"the rest are not written, since {file} is taken"
            check_sidecar(file)
        for table, file in enumerate(files):
            publish(self.staged(table), file, provenance)
        return f"the rest are in {files[0]}"

    def _retire_old_outputs(self) -> None:
        """An old output stands until the last of its new shards does. Then it goes, since it would hide them."""
        shards = self.execution.shard.siblings() if self.execution.shard else []
        for output in filter(Path.exists, self.outputs):
            with suppress(GyrotrackError):
                files = finished_shards(output, [shard.file(output) for shard in shards])
                if all(map(file_provenance, files)):
                    remove_result(output)

    def _placed_note(self, table: Path) -> Path:
        """A file that says: this very table is ours. It is made before the table moves into place, and outlasts
        only a run that is killed before it has cleared up. Moving keeps a table's name, size and time.
        """
        status = table.stat()
        return self.unfinished.place_for(table.name, status.st_size, status.st_mtime_ns).with_suffix(
            ".placed"
        )


@contextmanager
def claim_outputs(
    outputs: Sequence[Path], inputs: Sequence[File], execution: Execution, overwrite: bool
) -> Iterator[Destination]:
    """Check that `outputs` are free, and keep other runs from them, other than the job's other shards."""
    shards = [file for file in inputs if isinstance(file, Path) and ".shard-" in file.name]
    sharded = {file.with_name(unmarked(file.name)).resolve() for file in shards}
    for output in outputs:
        check_table_name(output)
        with error_context(output, RuntimeError, OSError):  # a link that leads to itself
            if output.resolve() in sharded:
                raise GyrotrackError("is also an input, in shards; write the result elsewhere")
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise GyrotrackError(f"{outputs[0]}: is named for two tables; give each its own file")
    sharing = f"{execution.shard.total} shards" if execution.shard else ""
    with ExitStack() as locks:
        for output in outputs:
            locks.enter_context(lock_output(output, shared_by=sharing))
            locks.enter_context(lock_output(execution.file(output)))
        unfinished = locks.enter_context(unfinished_work(execution.file(outputs[0])))
        destination = Destination(outputs, inputs, execution, overwrite, unfinished)
        destination.check()
        unfinished.sweep()
        try:
            yield destination
        except BaseException:
            remove(destination.staging)
            with suppress(OSError):  # it holds finished work
                unfinished.root.rmdir()
            raise
        unfinished.discard()


def is_incomplete_result(file: Path) -> bool:
    provenance = _provenance_or_none(file)
    return provenance is not None and provenance.incomplete


def _provenance_or_none(file: Path) -> Provenance | None:
    with suppress(GyrotrackError):  # what cannot be read is not ours
        return file_provenance(file)
    return None
