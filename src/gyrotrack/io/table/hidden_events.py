"""Tables whose events are told apart by a column that nobody has named.

Read as they are, their events would merge into one, and nothing further on could tell. A column whose name speaks
of events or runs must therefore not change within what we take for one event or jet.
"""

import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import NO_COLUMN, plain_name
from gyrotrack.io.table.columns import is_list
from gyrotrack.io.table.reading import BATCH_ROWS
from gyrotrack.io.table.source import Table

EVENT = "event_id"
_NUMBER = r"[_.]?(id|n|no|nr|nb|num|number|idx|index|key|count|counter)?\.?"
_EVENT_LIKE = re.compile(
    rf"((.*[_.])?[in]?(event|evnt|evt)|[in]?ev){_NUMBER}"
)  # a bare `_ev` is electronvolts
# Simulations may begin their event numbers anew in each luminosity block.
_RUN_LIKE = re.compile(rf"(.*[_.])?i?(run|lumi(nosity)?_?(block|section)){_NUMBER}")


def event_like(columns: Iterable[str]) -> list[str]:
    """The `columns` whose names say that they number events. Awkward's data frames have `entry` and `subentry`."""
    plain = {name: plain_name(name) for name in columns}
    from_awkward = "subentry" in plain.values()
    return [
        name
        for name, spelling in plain.items()
        if _EVENT_LIKE.fullmatch(spelling) or (from_awkward and spelling == "entry")
    ]


def refuse_hidden_events(table: Table, keys: Sequence[str], in_use: Collection[str]) -> None:
    """For a table whose rows are grouped by the columns `keys`. Columns that are `in_use` are not suspected."""
    used = set(map(plain_name, (*in_use, *keys)))
    unused = [name for name in table.columns if plain_name(name) not in used]
    for name in event_like(unused) if EVENT not in keys else ():
        if _changes_within(table, name, keys):
            raise GyrotrackError(
                f"its column {name} seems to tell events apart, which would be merged; "
                f"if it does, name it (--column {EVENT}={name}), and if not, say {EVENT}={NO_COLUMN}"
            )
    for name in unused:
        if _RUN_LIKE.fullmatch(plain_name(name)) and _changes_within(table, name, keys):
            raise GyrotrackError(
                f"its column {name} changes within an event, so events of different runs would be merged; "
                f"give each event an {EVENT} of its own, or each run a file"
            )


def _changes_within(table: Table, name: str, keys: Sequence[str]) -> bool:
    values: dict[tuple[int, ...], object] = {}
    for batch in table.read(dict.fromkeys(keys, pa.int64()) | {name: pa.string()}, BATCH_ROWS):
        if any(map(is_list, batch.columns)):
            return False
        distinct = pa.table(batch).group_by([*keys, name], use_threads=False).aggregate([])
        for row in distinct.to_pylist():
            if values.setdefault(tuple(row[key] for key in keys), str(row[name])) != str(row[name]):
                return True
    return False
