"""One value for each jet: from a column of the user's, or from the sum of the jet's particles."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.jet_layouts import MOMENTA
from gyrotrack.io.jets import Jets, JetSource, particles_of
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.columns import floats, is_list, plain_column
from gyrotrack.io.table.source import listing

# Of a jet's px, py, pz and energy. Each name also stands with `jet_` before it.
_FROM_PARTICLES: dict[str, Callable[..., np.ndarray]] = {
    "pt": lambda px, py, pz, energy: np.hypot(px, py),
    "eta": lambda px, py, pz, energy: np.arcsinh(pz / np.hypot(px, py)),
    "phi": lambda px, py, pz, energy: np.arctan2(py, px),
    "energy": lambda px, py, pz, energy: energy,
    "mass": lambda px, py, pz, energy: np.sqrt((energy**2 - px**2 - py**2 - pz**2).clip(min=0)),
}


def find_column(source: JetSource, name: str) -> str | None:
    """The source's spelling of `name`, which may differ in case."""
    if name in source.columns:
        return name
    return next((column for column in source.columns if plain_name(column) == plain_name(name)), None)


def has_numbers(source: JetSource, name: str) -> bool:
    """Whether `read_numbers` knows `name`."""
    return bool(find_column(source, name)) or plain_name(name).removeprefix("jet_") in _FROM_PARTICLES


def read_column(source: JetSource, name: str) -> pa.ChunkedArray:
    """A column with one number, flag or text for each jet."""
    column = find_column(source, name)
    if column is None:
        per_jet = [each for each in source.columns if not each.startswith("part_")]
        raise GyrotrackError(f"{source.name}: has no column {name}; found {listing(per_jet)}")

    def parse(batch: pa.RecordBatch) -> pa.Array:
        values = plain_column(batch[column])
        if is_list(values):
            raise GyrotrackError(f"{name} has a list for each jet, where one value is needed")
        return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values

    return pa.chunked_array(list(source.batches([column], parse)) or [pa.array([], pa.float64())])


def read_numbers(source: JetSource, names: Sequence[str]) -> dict[str, np.ndarray]:
    """(jets,) float64 for each name, with NaN where a value is missing.

    `pt`, `eta`, `phi`, `energy` and `mass` are those of the particles' sum, unless the source has such a column.
    """
    found = {}
    sums = None
    for name in dict.fromkeys(names):
        formula = _FROM_PARTICLES.get(plain_name(name).removeprefix("jet_"))
        if formula is None or find_column(source, name):
            column = read_column(source, name)
            with error_context(f"{source.name}: column {name}", pa.ArrowException):
                found[name] = floats(column.combine_chunks())
            continue
        sums = _read_sums(source) if sums is None else sums
        with np.errstate(all="ignore"):
            found[name] = formula(*sums)
    return found


def _read_sums(source: JetSource) -> np.ndarray:
    source.require(MOMENTA, "a jet's pT and mass come from its particles")
    batches = source.batches(MOMENTA, lambda batch: _sum_particles(particles_of(batch, MOMENTA)))
    return np.concatenate([np.empty((len(MOMENTA), 0)), *batches], 1)


def _sum_particles(jets: Jets) -> np.ndarray:
    """(4, jets): the four-momentum of the particles that have one, and NaN for a jet with none."""
    momenta = np.where(np.isfinite(jets.values).all(0), jets.values, 0)
    filled = np.diff(jets.offsets) > 0
    sums = np.full((len(MOMENTA), len(jets)), np.nan)
    sums[:, filled] = np.add.reduceat(momenta, jets.offsets[:-1][filled], axis=1, dtype=np.float64)
    return sums
