"""CMS's NanoAOD, which has a row for each event, as a table with a row for each of its large jets.

An event lists its particle-flow candidates once. A second list pairs each large jet with each of its candidates, by
their places. The jets are clustered from candidates that are weighted by PUPPI, so their momenta are taken so.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import MM, Names
from gyrotrack.io.table.columns import as_lists, flat, is_list, list_sizes, rows_within
from gyrotrack.io.table.source import DerivedColumn, Table, Types, computed, with_derived, with_lacking

JETS = "FatJet_pt"  # has an entry for each jet
COUNTED_EVENTS = 1 << 20  # at a time, when only the jets are counted
HF_ELECTROMAGNETIC = 2  # CMS's id for a shower in the forward calorimeter, which is taken for a photon
PHOTON = 22


class _Version(NamedTuple):
    """What a version's branches are called, and whether its candidates' momenta are stored with their weights."""

    candidates: str
    jet_place: str
    candidate_place: str
    is_weighted: bool


_VERSIONS = (
    _Version("PFCand_", "FatJetPFCand_jetIdx", "FatJetPFCand_pfCandIdx", is_weighted=True),  # from NanoAODv15
    _Version("PFCands_", "FatJetPFCands_jetIdx", "FatJetPFCands_pFCandsIdx", is_weighted=False),  # PFNano
)


def from_nanoaod(table: Table, names: Names) -> Table:
    """Any other table, or one whose momenta are named, is left as it is.

    Every branch of the candidates, the large jets or the whole event stays readable, with a value for each
    particle or jet.
    """
    if names.collections:
        raise GyrotrackError(f"no collection is chosen for jets, but {names.collections[0]} is named")
    version = next(
        (each for each in _VERSIONS if table.has(JETS, each.jet_place, each.candidate_place)), None
    )
    if names.theirs("part_px") or names.theirs("part_pt"):
        return table
    if version is None:
        if table.has(JETS, "nFatJet"):
            raise GyrotrackError(
                "is NanoAOD without its jets' candidates; those are in NanoAODv15 and PFNano"
            )
        return table
    if names.length_mm or names.energy_gev:
        raise GyrotrackError("is NanoAOD, whose units are known and converted; give none")
    jets = sum(len(flat(batch[0])) for batch in table.read({JETS: pa.float64()}, COUNTED_EVENTS))
    table = replace(table, rows=jets, read=partial(_read_jets, table, version))
    table = with_lacking(table, _as_jetclass(version))
    if table.has(weight := f"{version.candidates}puppiWeight") and not version.is_weighted:
        weighted = {name: computed([name, weight], np.multiply) for name in ("part_pt", "part_mass")}
        table = with_derived(table, {name: column for name, column in weighted.items() if table.has(name)})
    return table


def _as_jetclass(version: _Version) -> dict[str, DerivedColumn]:
    own = version.candidates
    derived = {f"part_{name}": DerivedColumn([own + name]) for name in ("pt", "eta", "phi", "mass", "charge")}
    derived["part_pid"] = computed(
        [f"{own}pdgId"], lambda pid: np.where(pid == HF_ELECTROMAGNETIC, PHOTON, pid)
    )
    for name, sign in (("d0", -1), ("dz", 1)):  # CMS's d0 branch holds dxy, whose sign is not Delphes's
        inputs = [own + name, f"{own}{name}Err"]
        derived[f"part_{name}val"] = computed(inputs, partial(_in_mm, sign))
        derived[f"part_{name}err"] = computed(inputs[1:], lambda error: _in_mm(1, error, error))
    return derived


def _in_mm(sign: int, value_cm: np.ndarray, error_cm: np.ndarray) -> np.ndarray:
    """A candidate with no track has −1 for both."""
    return np.where(error_cm < 0, np.nan, sign * MM["cm"] * value_cm)


def _read_jets(events: Table, version: _Version, types: Types, most: int) -> Iterator[pa.RecordBatch]:
    of_candidates = [name for name in types if name.startswith(version.candidates)]
    structure = [JETS, version.jet_place, version.candidate_place] if of_candidates else [JETS]
    for batch in events.read(dict.fromkeys(structure, pa.float64()) | dict(types), most):
        jets_in_event = list_sizes(batch[JETS])
        columns = {
            name: _for_each_jet(name, batch[name], jets_in_event) for name in types.keys() - of_candidates
        }
        if of_candidates:
            jet = rows_within(batch[version.jet_place], batch[JETS])
            candidate = rows_within(batch[version.candidate_place], batch[of_candidates[0]])
            candidate = candidate[np.argsort(jet, kind="stable")]
            sizes = np.bincount(jet, minlength=jets_in_event.sum())
            columns |= {name: as_lists(sizes, flat(batch[name]).take(candidate)) for name in of_candidates}
        jets = pa.record_batch({name: columns[name] for name in types})
        for start in range(0, len(jets), most):
            yield jets[start : start + most]


def _for_each_jet(name: str, column: pa.Array, jets_in_event: np.ndarray) -> pa.Array:
    if not is_list(column):
        return column.take(np.repeat(np.arange(len(column)), jets_in_event))
    if not name.startswith("FatJet_"):
        raise GyrotrackError(
            f"{name} belongs to neither the large jets, their candidates nor the whole event"
        )
    return flat(column)
