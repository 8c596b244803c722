"""Simulated events as a folder of TrackML files, which all shards share.

Each event appears there as soon as it is whole. A hidden record beside it says which files were written for it,
and under which conditions, so that no file from elsewhere is ever replaced.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from gyrotrack.batch.execution import Execution
from gyrotrack.batch.runner import Failure, run_tasks
from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.digests import digest, package_version
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.locks import lock_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.experiments.siblings import companions
from gyrotrack.io.identity import content_id
from gyrotrack.tracking.simulation.samples import PARTS, Conditions, apparatus_of, event_file, write_event


def simulate_events(
    folder: str | Path,
    numbers: int | range,
    conditions: Conditions | None = None,
    *,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Simulate labelled events, as TrackML files. Collisions need the `simulate` extra.

    Parameters
    ----------
    folder
        Where the files go. It may hold other events.
    numbers
        How many events, or a range of event numbers.
    conditions
        The pile-up, the seed, and any changes to TrackML's detector or another's geometry.
    workers, shard, scheduler, overwrite, progress
        As `find_tracks` takes them, but by default there is a worker for each core.

    Returns
    -------
    The numbers of events and hits.

    Example
    -------
    >>> simulate_events("simulated", 1, Conditions(pileup=2))
    """
    conditions = conditions or Conditions()
    if not (apparatus := apparatus_of(conditions)):
        require_extra("simulate", "acts", "pythia8mc")
    elif not apparatus.setup.gun:
        require_extra("simulate", "pythia8mc")
    if (folder := Path(folder)).is_file():
        raise GyrotrackError(f"{folder}: is a file; name a folder")
    execution = Execution.of(workers, shard, scheduler)
    share = execution.share(range(numbers) if isinstance(numbers, int) else numbers)
    described = msgspec.json.decode(msgspec.json.encode(conditions, enc_hook=str))
    if apparatus:
        described |= {"geometry": apparatus.contents, "setup": None}  # wherever the files lie
        is_shipped = not Path(conditions.setup or "").is_file()
        setup = conditions.setup if is_shipped else Path(conditions.setup or "").absolute()
        conditions = replace(conditions, geometry=Path(conditions.geometry or "").absolute(), setup=setup)
    with unfinished_work(folder / f".events-{digest(share)[:8]}", described) as unfinished:
        sample = _Sample(folder.absolute(), unfinished.folder, conditions, described, overwrite)
        hits = {number: sample.hits_if_done(number) for number in share}
        waiting = [number for number, count in hits.items() if count is None]
        for number in waiting:
            sample.check(number)
        if len(waiting) < len(share):
            progress.say(f"resuming: {len(share) - len(waiting)} of {len(share)} events are done")
        with error_context(f"cannot write {folder}", OSError, ours=False):
            made = run_tasks(sample.simulate, waiting, execution, allowed_cores(), progress)
            total = sum(filter(None, hits.values())) + _count_hits(made, waiting, progress)
        unfinished.discard()
    return {"events": len(share), "hits": total}


def _count_hits(outcomes: Iterable[int | Failure], numbers: Sequence[int], progress: Progress) -> int:
    hits = 0
    failed = 0
    for outcome in progress.track(outcomes, "simulating", len(numbers)):
        if isinstance(outcome, Failure):
            progress.say(f"error: {outcome.message}")
            failed += 1
        else:
            hits += outcome
    if failed:
        raise GyrotrackError(f"{failed} of {len(numbers)} events failed; run this again to try only those")
    return hits


class _EventRecord(msgspec.Struct):
    """`files` has the content id of each of the event's files, by name."""

    version: str
    conditions: dict[str, Any]
    hits: int
    files: dict[str, str]


@dataclass(frozen=True)
class _Sample:
    """Events are made in `scratch`, which outlasts a run only if that is killed or fails."""

    folder: Path
    scratch: Path
    conditions: Conditions
    described: dict[str, Any]
    overwrite: bool

    def hits_if_done(self, number: int) -> int | None:
        """How many hits the event has, if an unfinished run of this job has put it in place."""
        record = self._record(number)
        if record and self._begun(number).exists() and record.conditions == self.described:
            return record.hits if event_file(self.folder, number, "hits").exists() else None
        return None

    def check(self, number: int) -> list[Path]:
        """The files that the event has already, once it is known that they may be replaced."""
        hits = event_file(self.folder, number, "hits")
        there = [file for file in (hits, *companions(hits)) if isinstance(file, Path) and file.exists()]
        record = self._record(number)
        for file in there:
            if not self.overwrite and not self._begun(number).exists():
                refuse_existing(file)
            if not record or record.files.get(file.name) != content_id(file):
                raise GyrotrackError(
                    f"{file}: is not as this simulator wrote it, so it is not replaced; "
                    "move it away, or choose another folder"
                )
        return there

    def simulate(self, number: int) -> int:
        """Returns the event's number of hits."""
        hits = write_event(self.scratch, self.conditions, number)
        staged = [event_file(self.scratch, number, part) for part in PARTS]
        files = {file.name: content_id(file) for file in staged}
        record = _EventRecord(package_version(), self.described, hits, files)
        with lock_output(event_file(self.folder, number, "hits")):
            for old in self.check(number):  # the hits go first, so that they never stand beside new truth
                old.unlink()
            with atomic(self._record_file(number)) as draft:
                draft.write_bytes(msgspec.json.encode(record))
            self._begun(number).touch()
            for file in staged:
                file.replace(self.folder / file.name)
        return hits

    def _begun(self, number: int) -> Path:
        return self.scratch / f"{number}.begun"

    def _record_file(self, number: int) -> Path:
        return self.folder / f".gyrotrack-event-{number}.json"

    def _record(self, number: int) -> _EventRecord | None:
        try:
            return msgspec.json.decode(self._record_file(number).read_bytes(), type=_EventRecord)
        except (FileNotFoundError, msgspec.MsgspecError):
            return None
