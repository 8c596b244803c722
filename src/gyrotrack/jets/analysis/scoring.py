"""A table of scores against the labels of the jets that were tagged."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.jet_labels import read_labels
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.results import read_result
from gyrotrack.io.table.reading import DAMAGE
from gyrotrack.jets.analysis.metrics import EFFICIENCIES, Figures, score_jets

SCORE = "score_"  # before a class's name, in a table's header


def score_files(truth: Any, result: str | Path, efficiencies: Sequence[float] = EFFICIENCIES) -> Figures:
    """`score_jets` for a table from `tag_files`, and the same inputs with their labels."""
    result, sources = Path(result), jet_sources(truth)
    table = read_result(result)
    with error_context(result, *DAMAGE):
        names = [name for name in table.column_names if name.startswith(SCORE)]
        if len(names) < 2:
            raise GyrotrackError(
                f"has no {SCORE}<class> columns; give the jets first and the table of scores last"
            )
        sizes = [source.jets for source in sources]
        if len(table) != sum(sizes):
            raise GyrotrackError(
                f"has {len(table)} rows for {sum(sizes)} jets; give the inputs that were tagged"
            )
        places = {
            "file_index": np.repeat(np.arange(len(sizes)), sizes),
            "entry": np.concatenate(list(map(np.arange, sizes))),
        }
        if any(
            name in table.column_names and (table[name].to_numpy() != place).any()
            for name, place in places.items()
        ):
            raise GyrotrackError(
                "its rows are not in the order of these jets; give the inputs as they were tagged"
            )
        scores = np.stack([table[name].cast(pa.float64()).to_numpy() for name in names], 1)
    classes = [name.removeprefix(SCORE) for name in names]
    labels = np.concatenate([read_labels(source, classes) for source in sources])
    with error_context(sources[0].name):
        return score_jets(scores, labels, classes, efficiencies)
