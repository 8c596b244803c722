"""An earlier job's result, as a further input of every task of this one."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from gyrotrack.batch.records import task_fingerprint
from gyrotrack.io.identity import content_id
from gyrotrack.io.table.shards import whole_or_shards

R = TypeVar("R")

_opened: dict[str, Any] = {}  # in this process, by run


@dataclass(frozen=True)
class EarlierResult(Generic[R]):
    """What `opener(path)` gives. `content_ids` are for the provenance, and `fingerprints` for resuming."""

    path: Path
    opener: Callable[[Path], R]
    content_ids: list[str]
    fingerprints: list[object]
    run: str

    def opened(self) -> R:
        """One for all the tasks that a process does, so that it goes through the result once."""
        if (result := _opened.get(self.run)) is None:
            _opened.clear()  # a cluster's worker outlives the runs that it served
            result = _opened[self.run] = self.opener(self.path)
        return result


@contextmanager
def earlier_result(path: Path, opener: Callable[[Path], R]) -> Iterator[EarlierResult[R]]:
    """Opens it at once, so that a wrong kind of result is refused once, and not by every task."""
    files = whole_or_shards(path)
    identities = list(map(content_id, files))
    result = EarlierResult(
        path.absolute(), opener, identities, list(map(task_fingerprint, files)), secrets.token_hex()
    )
    try:
        result.opened()
        yield result
    finally:
        _opened.pop(result.run, None)
