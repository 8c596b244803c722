"""Any table of jets under JetClass's branch names, with a row for each jet."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.experiments import jet_sets, nanoaod
from gyrotrack.io.names import NO_COLUMN, Names, plain_name
from gyrotrack.io.table.particle_rows import JET_KEYS, with_a_row_for_each_jet
from gyrotrack.io.table.source import (
    DerivedColumn,
    Table,
    computed,
    in_our_units,
    under_our_names,
    with_lacking,
)

MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
KINDS = ("part_isChargedHadron", "part_isNeutralHadron", "part_isPhoton", "part_isElectron", "part_isMuon")
IMPACT_PARAMETERS = ("part_d0val", "part_d0err", "part_dzval", "part_dzerr")
# What the momenta, the charge and the kinds follow from, in a table that lacks them.
STAND_INS = ("part_pt", "part_eta", "part_rapidity", "part_phi", "part_mass", "part_pid")
BRANCHES = (*MOMENTA, "part_charge", *KINDS, *IMPACT_PARAMETERS, *STAND_INS, "jet_label", *JET_KEYS)
HEADER = (*BRANCHES, *jet_sets.HEADER)  # by which the header of a text file is known
CLASSES = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
FLAG = "label_"  # before a class's name

# PDG ids. For each long-lived charged particle, the charge of the one whose id is positive.
_PHOTON = 22
_ELECTRON = 11
_MUON = 13
_HADRON_CHARGES = {211: 1, 321: 1, 2212: 1, 3222: 1, 3112: -1, 3312: -1, 3334: -1}
_CHARGES = {_ELECTRON: -1, _MUON: -1} | _HADRON_CHARGES


def as_jetclass(table: Table, names: Names, extra: Sequence[str] = ()) -> Table:
    """Whatever follows from the columns that are there is derived: momenta, charges, kinds and classes.

    `extra` are further columns that will be read, which `names` may therefore speak of.
    """
    table = nanoaod.from_nanoaod(table, names)
    flags = _flags(table, names)
    ours = [*BRANCHES, *flags, *extra]
    names.check(ours)
    named_table = under_our_names(table, ours, names, MOMENTA)
    # A flag is kept under one spelling, and none is kept if the classes are said to be numbered.
    numbered = names.theirs("jet_label") and not any(map(_is_flag, names.columns))
    kept = {*extra} if numbered else {*flags, *extra}
    table = replace(named_table, columns=[n for n in named_table.columns if n in kept or not _is_flag(n)])

    table = in_our_units(jet_sets.from_jet_sets(table), names)
    derived = {
        name: column for name, column in (_momenta(table) | _identities()).items() if not table.has(name)
    }
    _refuse_unused(table, names, derived, extra)
    suspicious = names.theirs("event_id") != NO_COLUMN
    return with_a_row_for_each_jet(
        with_lacking(table, derived), [*names.columns.values(), *extra], suspicious
    )


def _is_flag(name: str) -> bool:
    return plain_name(name).startswith(FLAG)


def _flags(table: Table, names: Names) -> list[str]:
    """Our spelling of each class's flag: JetClass's for its classes, and else the file's or the user's."""
    usual = {plain_name(FLAG + name): FLAG + name for name in CLASSES}
    given = filter(_is_flag, (*table.columns, *names.columns))
    return [usual.get(plain_name(name), FLAG + name[len(FLAG) :]) for name in given]


def _refuse_unused(
    table: Table, names: Names, derived: dict[str, DerivedColumn], extra: Sequence[str]
) -> None:
    """A column that the user spoke of must not lose to one that the file has anyway."""
    used = {*extra, *(name for column in derived.values() for name in column.inputs)}
    for name in STAND_INS:
        if (names.theirs(name) or name in names.factors) and name not in used:
            raise GyrotrackError(f"{name} is not read here, since the file has what would follow from it")
    has = set(map(plain_name, table.columns))
    for name in names.factors:
        if name not in has:
            raise GyrotrackError(f"has no column {name}, for which a unit is given")


def _momenta(table: Table) -> dict[str, DerivedColumn]:
    """Particles with neither a mass nor an energy are massless."""
    mass = ["part_mass"] if table.has("part_mass") else []
    if table.has("part_px"):
        return {"part_energy": computed([*MOMENTA[:3], *mass], lambda *parts: np.sqrt(sum(np.square(parts))))}
    transverse = {
        "part_px": computed(["part_pt", "part_phi"], lambda pt, phi: pt * np.cos(phi)),
        "part_py": computed(["part_pt", "part_phi"], lambda pt, phi: pt * np.sin(phi)),
    }
    if table.has("part_eta"):
        return transverse | {
            "part_pz": computed(["part_pt", "part_eta"], lambda pt, eta: pt * np.sinh(eta)),
            "part_energy": computed(
                ["part_pt", "part_eta", *mass], lambda pt, eta, m=0: np.hypot(pt * np.cosh(eta), m)
            ),
        }
    inputs = ["part_pt", "part_rapidity", *mass]
    return transverse | {
        "part_pz": computed(inputs, lambda pt, y, m=0: np.hypot(pt, m) * np.sinh(y)),
        "part_energy": computed(inputs, lambda pt, y, m=0: np.hypot(pt, m) * np.cosh(y)),
    }


def _identities() -> dict[str, DerivedColumn]:
    """From PDG ids. Any that is not a photon's, a lepton's or a known charged hadron's is a neutral hadron's."""
    functions = {
        "part_isChargedHadron": _is_among(list(_HADRON_CHARGES)),
        "part_isNeutralHadron": _is_among([*_CHARGES, _PHOTON], invert=True),
        "part_isPhoton": _is_among([_PHOTON]),
        "part_isElectron": _is_among([_ELECTRON]),
        "part_isMuon": _is_among([_MUON]),
        "part_charge": _charge,
    }
    return {name: computed(["part_pid"], function) for name, function in functions.items()}


def _is_among(codes: list[int], invert: bool = False) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pid: np.where(np.isnan(pid), np.nan, np.isin(np.abs(pid), codes, invert=invert))


def _charge(pid: np.ndarray) -> np.ndarray:
    code = np.abs(pid)
    return np.sign(pid) * np.select([code == known for known in _CHARGES], list(_CHARGES.values()), 0)
