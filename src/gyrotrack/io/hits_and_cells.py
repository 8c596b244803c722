"""ColliderML's tracker hits and calorimeter cells, which lie in two files, as one cloud for each event."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.events import EventFile, EventRows
from gyrotrack.io.experiments.siblings import calorimeter_beside
from gyrotrack.io.formats.archives import File
from gyrotrack.io.names import NO_COLUMN, Names
from gyrotrack.io.numbering import EventLookup
from gyrotrack.io.table.reading import Kind
from gyrotrack.io.table.source import listing

FIRST_CELL_ID = 10**9  # so that a hit and a cell each keep their place in their own table as their id
_ID = "id among both"


def asks_for_both(names: Names) -> bool:
    """Whether the two collections are named as the tree."""
    return {name.strip() for name in (names.tree or "").split(",")} == {"tracker_hits", "calo_hits"}


class HitsAndCells(EventFile):
    """A `file` of tracker hits, whose events are followed by the cells of the file beside it.

    Either kind of point has a gap in the columns of the other. Both have the `particle_id` of one event's truth.
    """

    def __init__(self, file: File, wanted: Collection[str], names: Names) -> None:
        names = replace(names, tree=None)
        plain = EventFile(file, ())
        if not (plain.table.lists_unmeasured and (beside := calorimeter_beside(file))):
            raise GyrotrackError(
                f"{file}: to be joined with cells, it must be ColliderML's tracker hits, "
                "with those cells where calo_hits stands for tracker_hits in its path"
            )
        super().__init__(file, wanted, names, goes_with=plain)
        self.cells = EventFile(beside, wanted, names, goes_with=plain)

    def has(self, *columns: str) -> bool:
        """The cells' own label is not one for both."""
        return all(self.table.has(name) or (name != "label" and self.cells.has(name)) for name in columns)

    def check_names(self, known: Collection[str], others: Collection[File] = ()) -> None:
        with error_context(self.file):
            self.names.check(known)
            for ours, theirs in self.names.columns.items():
                if theirs != NO_COLUMN and not self.has(theirs) and not self.has(ours):
                    raise GyrotrackError(f"neither it nor its cells have {theirs}, which is to be {ours}")

    def events(
        self,
        types: Mapping[str, Kind],
        optional: Collection[str] = (),
        position: int = 0,
        finite: bool = True,
        with_gaps: Collection[str] = (),
    ) -> Iterator[EventRows]:
        for name in types:
            if self.has(name) and self.table.has(name) != self.cells.has(name) and name not in with_gaps:
                raise GyrotrackError(
                    f"{self.file}: only its {'hits' if self.table.has(name) else 'cells'} have {name}; "
                    "such a column can only be a target or a feature that is --optional"
                )
        if missing := [name for name in types if not self.has(name) and name not in optional]:
            columns = listing(dict.fromkeys([*self.table.columns, *self.cells.table.columns]))
            raise GyrotrackError(
                f"{self.file}: has no column {', '.join(missing)}; with its cells it has {columns}"
            )

        all_cells = EventLookup(self.cells.events(types, types, position, finite, with_gaps))
        for hits in super().events(types, types, position, finite, with_gaps):
            if (cells := all_cells.take(hits)) is None:
                raise GyrotrackError(f"{hits.source}: is not among the events of {self.cells.file}")
            ids = (super().ids(hits), FIRST_CELL_ID + self.cells.ids(cells))
            rows = {_ID: np.concatenate(ids)}
            for name, known in (hits.rows | cells.rows).items():
                if name in types:
                    gap = "" if known.dtype.kind == "U" else np.nan
                    parts = zip((hits.rows, cells.rows), ids, strict=True)
                    rows[name] = np.concatenate(
                        [own.get(name, np.full(len(each), gap)) for own, each in parts]
                    )
            yield hits._replace(rows=rows)

    def ids(self, event: EventRows, *columns: str) -> np.ndarray:
        return event.rows[_ID]
