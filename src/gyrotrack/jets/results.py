"""A table of scores, read back for the jets that were tagged.

JetClass's files all have the same length and one class each, so the rows of one file fit any other. Each
input is therefore recognised: a copy by its content id, and the same jets in another file by a few of them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import DAMAGE
from gyrotrack.io.identity import content_id
from gyrotrack.io.jets import JetSource
from gyrotrack.io.results import OR_FORCE, checked_provenance, read_result
from gyrotrack.io.table.columns import flat, floats
from gyrotrack.io.table.provenance import InputRecord, SpotSums, spot_rows, spot_sums_agree, take_spot_sums

SCORE = "score_"  # before a class's name, in a table's header
ESTIMATE = "predicted_"  # before a target's name
ERROR = "error_"  # likewise, for the estimate's error
SPOT_BRANCH = "part_px"
SPOT_JETS = 16
_PREFIX = re.compile(f"^({SCORE}|{ESTIMATE}|{ERROR})", re.IGNORECASE)  # a class keeps its letter case


def answer_columns(classes: Iterable[str], targets: Iterable[str]) -> list[str]:
    """A table's names for a tagger's answers, in their order."""
    estimates = [kind + name for name in targets for kind in (ESTIMATE, ERROR)]
    return [SCORE + name for name in classes] + estimates


def answered(columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The classes and the targets that a table has answers for."""
    classes = [name.removeprefix(SCORE) for name in columns if name.startswith(SCORE)]
    estimated = [name.removeprefix(ESTIMATE) for name in columns if name.startswith(ESTIMATE)]
    return classes, [name for name in estimated if ERROR + name in columns]


def with_spot_sums(source: JetSource, spot_sums: SpotSums) -> JetSource:
    """The same source, which enters a few jets' Σpx in `spot_sums` as they are read."""
    entries = spot_rows(source.jets, SPOT_JETS)

    def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in source.read(columns):
            for entry in entries:
                if start <= entry < start + len(batch):
                    px = np.nan_to_num(floats(flat(batch[SPOT_BRANCH].slice(entry - start, 1))))
                    spot_sums.update(take_spot_sums(np.array([entry]), px[None], [0]))
            start += len(batch)
            yield batch

    return replace(source, read=read)


def read_scores(result: Path, sources: Sequence[JetSource], force: bool = False) -> pa.Table:
    """A row for each jet of `sources`, in their order, whatever the order in which they were tagged.

    With `force`, or for a table with no provenance, the rows need only fit the sources as they are given.
    """
    provenance = checked_provenance(result, ["jets tag"])
    table = read_result(result, wanted=lambda name: bool(_PREFIX.match(name)))
    table = table.rename_columns(
        [_PREFIX.sub(lambda found: found[0].lower(), name) for name in table.column_names]
    )
    sizes = [source.jets for source in sources]
    with error_context(result, *DAMAGE):
        classes, targets = answered(table.column_names)
        if len(classes) < 2 and not targets:
            raise GyrotrackError(
                f"has no {SCORE}<class> columns; give the jets first and the table of scores last"
            )
        if len(table) != sum(sizes):
            raise GyrotrackError(
                f"has {len(table)} rows for {sum(sizes)} jets; give the inputs that were tagged"
            )
        positions = list(range(len(sources)))
        if provenance and not force and "file_index" in table.column_names:
            positions = _positions(sources, provenance.inputs)
            index = table["file_index"].to_numpy()
            if positions != sorted(positions):
                table = table.take(
                    np.concatenate([np.flatnonzero(index == position) for position in positions])
                )
        places = {
            "file_index": np.repeat(positions, sizes),
            "entry": np.concatenate(list(map(np.arange, sizes))),
        }
        for name in places.keys() & table.column_names:
            if not np.array_equal(table[name].to_numpy(), places[name]):
                raise GyrotrackError(
                    "its rows are not in the order of these jets; give the inputs as they were tagged"
                )
    return table


def _positions(sources: Sequence[JetSource], inputs: Sequence[InputRecord]) -> list[int]:
    """Where each source stood among the inputs that were tagged."""
    left = list(inputs)
    positions = []
    for place, source in enumerate(sources):
        record = _copied(source, left) or _recognised(source, left, place)
        if record is None:
            raise GyrotrackError(
                f"holds no scores for the jets of {source.name}; "
                f"give the inputs that were tagged, in the same units, {OR_FORCE}"
            )
        left.remove(record)
        positions.append(record.position)
    return positions


def _copied(source: JetSource, inputs: Sequence[InputRecord]) -> InputRecord | None:
    identity = content_id(source.file) if source.file else None
    return next((each for each in inputs if each.content_id == identity), None)


def _recognised(source: JetSource, inputs: Sequence[InputRecord], place: int) -> InputRecord | None:
    if SPOT_BRANCH not in source.columns:  # labels alone say nothing of their jets, and must be in order
        return next((each for each in inputs if each.position == place), None)
    found: SpotSums = {}
    for _ in with_spot_sums(source, found).batches([SPOT_BRANCH], len):
        pass
    for each in inputs:
        recorded = each.spot_sums.get(each.position, {})
        if recorded.keys() == found.keys() and spot_sums_agree(recorded, found):
            return each
    return None
