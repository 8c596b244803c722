"""Labelled samples of any size, made in independent pieces over all cores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gyrotrack.core.atomic import atomic
from gyrotrack.core.errors import GyrotrackError, require_extra
from gyrotrack.io.table.writers import Append, gathering
from gyrotrack.jets.simulation.collisions import PROCESSES, Collider
from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.detector import detect
from gyrotrack.jets.simulation.pileup import pileup_particles
from gyrotrack.jets.simulation.reconstruction import find_jets

PIECE_JETS = 2000  # two seconds of work, against a tenth of one to start Pythia
EVENTS_AT_ONCE = 250  # enough to hide the cost of each array operation
# A piece's last call asks for about as many events as it needs. These two decide which jets a seed gives.
EVENTS_PER_JET = 2
SPARE_EVENTS = 40
MAX_EMPTY_EVENTS = 2000  # so many without a jet show that the class has next to none under these conditions
ROW_GROUP_JETS = 20_000  # about 20 MB: what a reader holds at a time

Piece = tuple[str, int, int, int]  # the class, how many jets, the seed, and how many of the class come before


def pieces(output: Path, classes: Sequence[str], jets: int, seed: int) -> list[Piece]:
    """The independent pieces of a sample, once it is known that it can be made."""
    classes = list(dict.fromkeys(classes))
    if not classes or set(classes) - set(PROCESSES):
        raise GyrotrackError(f"cannot simulate {','.join(classes)!r}; choose from {', '.join(PROCESSES)}")
    if output.suffix != ".parquet" or jets < 1:
        raise GyrotrackError(f"{output}: expected a name that ends in .parquet, and at least one jet")
    require_extra("simulate", "pythia8mc", "fastjet")
    starts = range(0, jets, PIECE_JETS)
    return [(name, min(PIECE_JETS, jets - start), seed, start) for start in starts for name in classes]


@cache
def jet_schema() -> pa.Schema:
    """Whatever branches the detector gives, as one jet shows them."""
    return simulate_piece(JetConditions(), ("QCD", 1, 0, 0)).schema


@contextmanager
def shuffling_writer(seed: int, classes: int, output: Path, schema: pa.Schema) -> Iterator[Append]:
    """Each row group mixes whole turns of the classes' pieces."""
    rng = np.random.default_rng(seed)
    turn = PIECE_JETS * classes

    def write(table: pa.Table) -> None:
        writer.write_table(table.take(rng.permutation(len(table))))

    with (
        atomic(output) as draft,
        pq.ParquetWriter(draft, schema, **parquet_encoding(schema.empty_table())) as writer,
        gathering(write, schema, turn * max(1, ROW_GROUP_JETS // turn)) as append,
    ):
        yield append


def parquet_encoding(table: pa.Table) -> dict[str, list[str]]:
    """Dictionaries only where values repeat; on momenta they cost time and space."""
    repeating = [name for name in table.column_names if name.startswith(("part_is", "part_charge"))]
    return {"use_dictionary": [f"{name}.list.element" for name in repeating]}


def simulate_piece(conditions: JetConditions, job: Piece) -> pa.Table:
    """Its jets depend on the seed, the class and its place alone, and not on which process makes them."""
    name, wanted, seed, start = job
    rng = np.random.default_rng([seed, list(PROCESSES).index(name), start])
    collider = Collider(PROCESSES[name], rng, conditions)
    found = []
    count = 0
    events = 0
    while count < wanted:
        collisions = collider.collide(min(EVENTS_AT_ONCE, EVENTS_PER_JET * (wanted - count) + SPARE_EVENTS))
        pileup = pileup_particles(collisions.events, conditions.pileup, rng) if conditions.pileup else None
        candidates = detect(collisions.stable, rng, pileup)
        found.append(find_jets(candidates, collisions, collider.process.is_matched, conditions))
        count += len(found[-1])
        events += collisions.events
        if events > MAX_EMPTY_EVENTS * (count + 1):
            raise GyrotrackError(
                f"only {count} of {events} collisions gave a jet of radius {conditions.radius:g} that holds a "
                f"whole {name}; ask for a higher pT or a larger radius"
            )
    table = ak.to_arrow_table(ak.concatenate(found)[:wanted], extensionarray=False)
    for label in PROCESSES:
        table = table.append_column(
            pa.field(f"label_{label}", pa.bool_(), False), [np.full(wanted, label == name)]
        )
    return table.replace_schema_metadata()
