"""Any table of jets under JetClass's branch names, with a row for each jet."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

import numpy as np
import pyarrow as pa

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import Names, plain_name
from gyrotrack.io.table.limits import MAX_PARTICLES, check_particles
from gyrotrack.io.table.reading import BATCH_ROWS, read_rows, without_empty_rows
from gyrotrack.io.table.source import (
    Recipe,
    Table,
    Types,
    as_lists,
    derived,
    formula,
    in_our_units,
    is_list,
    named,
)

MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
KINDS = tuple(f"part_is{kind}" for kind in ("ChargedHadron", "NeutralHadron", "Photon", "Electron", "Muon"))
_OTHERS = ("charge", "d0val", "d0err", "dzval", "dzerr", "pt", "eta", "rapidity", "phi", "mass", "pid")
_KEYS = ("event_id", "jet_id")
BRANCHES = (*MOMENTA, *KINDS, *(f"part_{name}" for name in _OTHERS), "jet_label", *_KEYS)
HEADER = (*BRANCHES, "e_0", "px_0", "is_signal_new")  # by which the header of a text file is known
CLASSES = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")

# The sign of the charge of each long-lived charged particle whose PDG id is positive.
_CHARGES = {11: -1, 13: -1, 211: 1, 321: 1, 2212: 1, 3222: 1, 3112: -1, 3312: -1, 3334: -1}


def as_jetclass(table: Table, names: Names) -> Table:
    """Whatever follows from the columns that are there is derived: momenta, charges, kinds and classes."""
    usual = {plain_name(f"label_{name}"): f"label_{name}" for name in CLASSES}
    labels = [name for name in (*table.columns, *names.columns) if plain_name(name).startswith("label_")]
    mapped = [usual.get(plain_name(name), f"label_{name[6:]}") for name in labels]
    table = named(table, [*BRANCHES, *mapped], names, MOMENTA)
    table = replace(table, columns=[name for name in table.columns if name in mapped or name not in labels])
    table = _counted(table) if table.rows is None else table
    table = in_our_units(_adding(table, _top_tagging(table) | _quark_gluon(table)), names)
    table = _adding(table, _momenta(table) | _identities())
    return _by_jet(table) if _has_particle_rows(table) else table


def _adding(table: Table, recipes: dict[str, Recipe]) -> Table:
    has = set(table.columns)
    return derived(table, {n: r for n, r in recipes.items() if n not in has and has.issuperset(r.inputs)})


def _top_tagging(table: Table) -> dict[str, Recipe]:
    """Columns E_0, PX_0 and so on, padded with zeros, and `is_signal_new`."""
    spelt = {plain_name(name): name for name in table.columns}
    slots = list(takewhile(lambda i: all(f"{p}_{i}" in spelt for p in ("e", "px", "py", "pz")), count()))
    if not slots:
        return {}

    def unpadded(*columns: pa.Array) -> pa.Array:
        rows = [column.to_numpy(zero_copy_only=False) for column in columns]
        used = max((i + 1 for i in slots if rows[i].any()), default=0)
        energy, values = (
            np.array(rows[i : i + used], np.float32).reshape(used, len(rows[0])).T
            for i in (0, len(rows) - len(slots))
        )
        filled = np.abs(energy) > 0
        return as_lists(filled.sum(1), values[filled])

    recipes = {
        branch: Recipe(
            [spelt[f"{p}_{i}"] for p in dict.fromkeys(("e", part)) for i in slots], unpadded, pa.float32()
        )
        for branch, part in zip(MOMENTA, ("px", "py", "pz", "e"), strict=True)
    }
    return recipes | _two_classes(spelt.get("is_signal_new", ""), "QCD", "Tbqq")


def _quark_gluon(table: Table) -> dict[str, Recipe]:
    """EnergyFlow's `X`, as (jet, particle, [pT, y, φ, PDG id]), and `y`, which is 1 for a quark."""
    if "X.2" not in table.columns or "X.4" in table.columns:
        return {}
    recipes = {f"part_{name}": Recipe([f"X.{i}"]) for i, name in enumerate(("pt", "rapidity", "phi", "pid"))}
    return recipes | _two_classes("y", "gluon", "quark")


def _two_classes(column: str, *classes: str) -> dict[str, Recipe]:
    return {f"label_{name}": formula([column], partial(np.equal, i)) for i, name in enumerate(classes)}


def _momenta(table: Table) -> dict[str, Recipe]:
    """Particles with neither a mass nor an energy are massless."""
    mass = ["part_mass"] * ("part_mass" in table.columns)
    recipes = {
        "part_px": formula(["part_pt", "part_phi"], lambda pt, phi: pt * np.cos(phi)),
        "part_py": formula(["part_pt", "part_phi"], lambda pt, phi: pt * np.sin(phi)),
    }
    if "part_px" in table.columns:
        return {"part_energy": formula([*MOMENTA[:3], *mass], lambda *p: np.sqrt(sum(np.square(p))))}
    if "part_eta" in table.columns:
        return recipes | {
            "part_pz": formula(["part_pt", "part_eta"], lambda pt, eta: pt * np.sinh(eta)),
            "part_energy": formula(
                ["part_pt", "part_eta", *mass], lambda pt, eta, m=0: np.hypot(pt * np.cosh(eta), m)
            ),
        }
    inputs = ["part_pt", "part_rapidity", *mass]
    return recipes | {
        "part_pz": formula(inputs, lambda pt, y, m=0: np.hypot(pt, m) * np.sinh(y)),
        "part_energy": formula(inputs, lambda pt, y, m=0: np.hypot(pt, m) * np.cosh(y)),
    }


def _identities() -> dict[str, Recipe]:
    """From PDG ids. Any that is not a photon's, a lepton's or a known charged hadron's is a neutral hadron's."""

    def among(codes: list[int], invert: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        return lambda pid: np.where(np.isnan(pid), np.nan, np.isin(np.abs(pid), codes, invert=invert))

    def charge(pid: np.ndarray) -> np.ndarray:
        return np.sign(pid) * sum(sign * (np.abs(pid) == code) for code, sign in _CHARGES.items())

    hadrons = [code for code in _CHARGES if code > 100]
    kinds = among(hadrons), among([*_CHARGES, 22], True), among([22]), among([11]), among([13])
    return {
        name: formula(["part_pid"], f)
        for name, f in zip((*KINDS, "part_charge"), (*kinds, charge), strict=True)
    }


def _has_particle_rows(table: Table) -> bool:
    if not {"jet_id", "part_px"} <= set(table.columns):
        return False
    first = next(table.read({"part_px": pa.float64()}, 1), None)
    return first is None or not is_list(first[0])


def _by_jet(table: Table) -> Table:
    """A run of rows with one `jet_id` becomes one row."""
    keys = {name: int for name in _KEYS if name in table.columns}
    heads, starts, rows = list[np.ndarray](), [], 0
    for batch in read_rows(table, keys):
        ids = np.stack(list(batch.columns.values()), 1)
        new = np.flatnonzero((ids != np.r_[heads[-1][-1:] if heads else ids[:1] + 1, ids[:-1]]).any(1))
        heads += [ids[new]] * bool(len(new))
        starts.append(rows + new)
        rows += len(ids)
        if rows - next((s[-1] for s in reversed(starts) if len(s)), 0) > MAX_PARTICLES:
            break
    edges = np.concatenate([*starts, [rows]]).astype(np.int64)
    check_particles(np.diff(edges).max(initial=0))
    if heads:
        ids = np.concatenate(heads)
        ids = ids[np.lexsort(ids.T)]
        if len(twice := ids[1:][(ids[1:] == ids[:-1]).all(1)]):
            raise GyrotrackError(
                f"the rows of jet_id {twice[0, -1]} are not together; sort it by {', '.join(keys)}"
            )
    return replace(table, rows=len(edges) - 1, read=partial(_grouped, table, edges))


def _grouped(table: Table, edges: np.ndarray, types: Types, most: int) -> Iterator[pa.RecordBatch]:
    """Jet i is the rows from edges[i] to edges[i + 1]. What is not a particle's is taken from its first row."""
    jet, held = 0, None
    for batch in map(without_empty_rows, table.read({"jet_id": pa.int64(), **types}, BATCH_ROWS)):
        held = pa.concat_batches([held, batch]) if held else batch
        whole = np.searchsorted(edges, edges[jet] + len(held), "right") - 1
        while jet < whole:
            own = edges[jet : min(jet + most, whole) + 1] - edges[jet]
            part, held, jet = held[: own[-1]], held[own[-1] :], jet + len(own) - 1
            yield pa.record_batch(
                {
                    n: as_lists(np.diff(own), part[n]) if n.startswith("part_") else part[n].take(own[:-1])
                    for n in types
                }
            )


def _counted(table: Table) -> Table:
    """Text with a row for each jet. Only reading tells how many there are."""
    own = {name: pa.float64() for name in table.columns if plain_name(name) == "e_0"}

    def read(types: Types, most: int) -> Iterator[pa.RecordBatch]:
        return (without_empty_rows(batch).select(list(types)) for batch in table.read({**own, **types}, most))

    return replace(table, rows=sum(map(len, read(own, BATCH_ROWS))), read=read) if own else table
