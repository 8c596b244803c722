"""Labelled samples of any size, made in independent pieces over all cores."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.core.processes import map_processes
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.jets.simulation.collisions import PROCESSES, Collider
from gyrotrack.jets.simulation.detector import detect
from gyrotrack.jets.simulation.reconstruction import find_jets

PIECE_JETS = 2000  # two seconds of work, against a tenth of one to start Pythia
EVENTS_AT_ONCE = 250  # enough to hide the cost of each array operation
ROW_GROUP_JETS = 20_000  # about 20 MB: what a reader holds at a time


def simulate_jets(
    output: str | Path,
    classes: Sequence[str],
    jets: int,
    seed: int = 0,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> None:
    """Write `jets` jets of each class, shuffled, as JetClass Parquet. `workers` does not change them."""
    output, classes = Path(output), list(dict.fromkeys(classes))
    if not classes or set(classes) - set(PROCESSES):
        raise GyrotrackError(f"cannot simulate {','.join(classes)!r}; choose from {', '.join(PROCESSES)}")
    if output.suffix != ".parquet" or jets < 1:
        raise GyrotrackError(f"{output}: expected a name that ends in .parquet, and at least one jet")
    require_extra("simulate", "pythia8mc", "fastjet")
    if not overwrite:
        refuse_existing(output)
    starts = range(0, jets, PIECE_JETS)
    jobs = [(name, min(PIECE_JETS, jets - start), seed, start) for start in starts for name in classes]
    made = map_processes(_piece, jobs, min(workers or allowed_cores(), len(jobs)))
    pieces = iter(progress.track(made, "simulating", len(jobs)))
    per_group = len(classes) * max(1, ROW_GROUP_JETS // (PIECE_JETS * len(classes)))
    rng, group = np.random.default_rng(seed), list(islice(pieces, per_group))
    with (
        atomic(output) as draft,
        pq.ParquetWriter(draft, group[0].schema, **parquet_encoding(group[0])) as writer,
    ):
        while group:
            table = pa.concat_tables(group)
            writer.write_table(table.take(rng.permutation(len(table))))
            group = list(islice(pieces, per_group))


def parquet_encoding(table: pa.Table) -> dict[str, list[str]]:
    """Dictionaries only where values repeat; on momenta they cost time and space."""
    repeating = [name for name in table.column_names if name.startswith(("part_is", "part_charge"))]
    return {"use_dictionary": [f"{name}.list.element" for name in repeating]}


def _piece(job: tuple[str, int, int, int]) -> pa.Table:
    name, wanted, seed, start = job
    rng = np.random.default_rng([seed, list(PROCESSES).index(name), start])
    collider, found, count = Collider(PROCESSES[name], rng), [], 0
    while count < wanted:
        collisions = collider.collide(min(EVENTS_AT_ONCE, 2 * (wanted - count) + 40))
        found.append(find_jets(detect(collisions.stable, rng), collisions, collider.resonance is not None))
        count += len(found[-1])
    table = ak.to_arrow_table(ak.concatenate(found)[:wanted], extensionarray=False)
    for label in PROCESSES:
        table = table.append_column(
            pa.field(f"label_{label}", pa.bool_(), False), [np.full(wanted, label == name)]
        )
    return table.replace_schema_metadata()
