"""The three simulators as jobs. What each makes depends on its seed alone, not on where or in what shares it runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from gyrotrack.batch.execution import Execution
from gyrotrack.batch.parts import Job, Summary
from gyrotrack.batch.runner import Failure, run_tasks
from gyrotrack.batch.workspace import Unfinished, digest
from gyrotrack.core.atomic import refuse_existing
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError, error_context, require_extra
from gyrotrack.core.progress import Progress
from gyrotrack.io.table.writers import Append, table_writer
from gyrotrack.tracking.simulation.samples import PARTS, Conditions, event_file, write_event


@dataclass
class SimulatePieces(Job):
    """One table of what `piece` makes of each task. `settings` are whatever else it depends on."""

    piece: Callable[[Any], Any]
    settings: tuple[object, ...]
    schemas: Sequence[pa.Schema]
    opened: Callable[[Path, pa.Schema], AbstractContextManager[Append]] = table_writer
    unit = "pieces"

    @property
    def key(self) -> object:
        return self.settings

    def write(self, items: Iterable[Any], appends: Sequence[Append], progress: Progress) -> Summary:
        for task in items:
            appends[0](self.piece(task))
        return Summary()

    def writer(self, path: Path, schema: pa.Schema) -> AbstractContextManager[Append]:
        return self.opened(path, schema)


def simulate_events(
    folder: Path,
    numbers: range,
    conditions: Conditions,
    spread: Execution,
    overwrite: bool,
    progress: Progress,
) -> dict[str, int]:
    """TrackML files in `folder`, which all shards share. Each event appears there as soon as it is whole."""
    require_extra("simulate", "acts", "pythia8mc")
    unfinished = Unfinished(
        folder.absolute() / f".{digest(conditions, numbers.start, spread.shard)}.unfinished"
    )
    hits = {n: unfinished.note(event_file(folder, n, "hits")) for n in spread.share(numbers)}
    waiting = [number for number, note in hits.items() if note is None]
    for number in () if overwrite else waiting:
        refuse_existing(event_file(folder, number, "hits"))
    if len(waiting) < len(hits):
        progress.say(f"resuming: {len(hits) - len(waiting)} of {len(hits)} events are done")
    total, failed = sum(int(note) for note in hits.values() if note), 0
    with error_context(f"cannot write {folder}", OSError, ours=False):
        made = run_tasks(partial(_event, unfinished, conditions), waiting, spread, allowed_cores())
        for outcome in progress.track(made, "simulating", len(waiting)):
            if isinstance(outcome, Failure):
                progress.say(f"error: event {outcome.message}")
                failed += 1
            else:
                total += outcome
    if failed:
        raise GyrotrackError(f"{failed} of {len(hits)} events failed; run this again to try only those")
    unfinished.discard()
    return {"events": len(hits), "hits": total}


def _event(unfinished: Unfinished, conditions: Conditions, number: int) -> int:
    hits, folder = write_event(unfinished.folder, conditions, number), unfinished.folder.parent
    event_file(folder, number, "hits").unlink(missing_ok=True)  # old hits must never stand beside new truth
    for part in PARTS:
        staged, final = (event_file(where, number, part) for where in (unfinished.folder, folder))
        unfinished.publish(staged, final, b"%d" % hits)
    return hits
