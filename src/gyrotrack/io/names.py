"""What a user's files call our columns, and in which units. This module is light, since `--help` imports it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gyrotrack.core.errors import GyrotrackError

MM = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
GEV = {"kev": 1e-6, "mev": 1e-3, "gev": 1.0, "tev": 1e3}
NO_COLUMN = "none"  # event_id=none says that a table is one event, whatever its columns suggest
PADDING = '#"\ufeff \t\xa0'  # what may stand around a name in a header

# What a column's name says of its dimension. A name may also end in its unit, as `depth_cm` does.
_LENGTH = re.compile(r"v?[xyz]|part_d[0z](val|err)|.*_(um|mm|cm)")
_ENERGY = re.compile(r"p[xyz]|energy|part_(p[xyzt]|energy|mass)|.*_[kmgt]ev")
_ANGLE_OR_TIME = re.compile(r"(.*_)?d?(eta|phi|theta|rapidity|angle|t|time)(_.*)?")
_UNITS = "um, mm, cm, m, keV, MeV, GeV or TeV"


@lru_cache(4096)  # each step of opening a table asks again
def plain_name(name: str) -> str:
    """The spelling under which columns are compared: `" Hit ID"` is `hit_id`."""
    return re.sub(r"[\s-]+", "_", name.strip(PADDING)).lower()


@dataclass(frozen=True)
class Names:
    """How to read files that have their own names and units. `Names.parse` makes one.

    `columns` gives the file's name for each of ours. `length_mm` and `energy_gev` are the file's units, and
    `factors` are what single columns are multiplied by instead. `tree` chooses among the tables of a ROOT or
    HDF5 file. `by_file` keeps apart files whose event numbers repeat.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    factors: Mapping[str, float] = field(default_factory=dict)
    tree: str | None = None
    by_file: bool = False
    length_mm: float | None = None
    energy_gev: float | None = None

    @classmethod
    def parse(
        cls,
        columns: str | Iterable[str] = (),
        units: str | Iterable[str] = (),
        tree: str | None = None,
        by_file: bool = False,
    ) -> "Names":
        """Make it from the texts that the command's options take.

        Parameters
        ----------
        columns : str or list of str
            As for `--column`: pairs of our name and the file's, such as `x=hit_x,y=hit_y`.
        units : str or list of str
            As for `--unit`: `cm` for all positions, `MeV` for all momenta, and `depth=cm` or `time=0.001`
            for one column.
        tree : str, optional
            The tree of a ROOT file, or the group or array of an HDF5 file. For EDM4hep, collections may
            follow it, as in `events:VertexHits,TrackerHits`. A clusterer takes `tracker_hits,calo_hits` for
            ColliderML's two collections in one cloud.
        by_file : bool
            Add 10⁹ to each event's number for every input before its file.

        Returns
        -------
        Names
            What functions that read files take as `names`.

        Example
        -------
        >>> names = Names.parse("x=hit_x,y=hit_y,z=hit_z", "cm", tree="hits")
        """
        renamed: dict[str, str] = {}
        for text in _listed(columns):
            ours, _, theirs = map(str.strip, text.partition("="))
            if not ours or not theirs:
                raise GyrotrackError(f"column {text}: expected OURS=THEIRS, as in x=hit_x")
            is_class = plain_name(ours).startswith("label_")  # a class keeps its letter case
            _set_once(renamed, ours if is_class else plain_name(ours), theirs, f"column {text}")

        factors: dict[str, float] = {}
        common: dict[str, float] = {}
        for text in _listed(units):
            name, _, unit = map(plain_name, text.rpartition("="))
            if name:
                _set_once(factors, name, _factor(name, text), f"unit {text}")
            elif unit in MM:
                _set_once(common, "length", MM[unit], f"unit {text}")
            elif unit in GEV:
                _set_once(common, "energy", GEV[unit], f"unit {text}")
            else:
                raise GyrotrackError(f"unit {text}: expected {_UNITS}, or one for a column, as in depth=cm")
        return cls(renamed, factors, tree, by_file, common.get("length"), common.get("energy"))

    @property
    def collections(self) -> list[str]:
        """Those that follow the tree's name, as in `events:VertexHits,TrackerHits`."""
        return [name.strip() for name in _listed((self.tree or "").partition(":")[2])]

    def theirs(self, ours: str) -> str | None:
        """The file's name for a column, if one was given."""
        for name, theirs in self.columns.items():
            if plain_name(name) == plain_name(ours):
                return theirs
        return None

    def factor(self, column: str) -> float | None:
        """What brings a column to our units, if any unit was given for it."""
        name = plain_name(column)
        if name in self.factors:
            return self.factors[name]
        if self.length_mm and _LENGTH.fullmatch(name):
            return self.length_mm / _own_unit(name)
        if self.energy_gev and _ENERGY.fullmatch(name):
            return self.energy_gev / _own_unit(name)
        return None

    def with_coordinates(self, coordinates: Sequence[str], columns: Sequence[str]) -> "Names":
        """With the common unit spelt out for each of a cloud's `coordinates`, whatever they are called.

        Coordinates share one space, so one whose name says nothing is a length, unless the others are momenta.
        Angles and times stay as they are.
        """
        names = list(map(plain_name, coordinates))
        in_momentum_space = any(map(_ENERGY.fullmatch, names)) and not any(map(_LENGTH.fullmatch, names))
        unit = self.energy_gev if in_momentum_space else self.length_mm
        kinds = (_LENGTH, _ENERGY, _ANGLE_OR_TIME)
        unknown = [name for name in names if not any(kind.fullmatch(name) for kind in kinds)]
        if not (unit and unknown):
            return self
        factors = dict.fromkeys(unknown, unit)
        factors |= {plain_name(name): factor for name in columns if (factor := self.factor(name))}
        if in_momentum_space:
            return replace(self, factors=factors | dict(self.factors), energy_gev=None)
        return replace(self, factors=factors | dict(self.factors), length_mm=None)

    def check(self, known: Collection[str]) -> None:
        """Refuse a name or unit that applies to none of the `known` columns, since it would do nothing."""
        plain = set(map(plain_name, known))
        listing = f"the columns are {', '.join(dict.fromkeys(known))}"
        for name in (*self.columns, *self.factors):
            if plain_name(name) not in plain:
                raise GyrotrackError(
                    f"a name or unit is given for the column {name}, which is not read here; {listing}"
                )
        for unit, kind, what in (
            (self.length_mm, _LENGTH, "lengths"),
            (self.energy_gev, _ENERGY, "energies"),
        ):
            if unit and not any(map(kind.fullmatch, plain)):
                raise GyrotrackError(
                    f"a unit is given for {what}, which are not read here; {listing}, "
                    "and each can have a unit of its own, as in depth=cm"
                )


AS_GIVEN = Names()


def require_names(names: object) -> None:
    """A plain mapping is refused, since it does not say which side is ours."""
    if not isinstance(names, Names):
        raise GyrotrackError(
            f"names must be a gyrotrack.io.names.Names, not a {type(names).__name__}; "
            'make one from pairs of our name and the file\'s, as in Names.parse("x=hit_x,y=hit_y", "cm")'
        )


def _listed(texts: str | Iterable[str]) -> list[str]:
    whole = texts if isinstance(texts, str) else ",".join(texts)
    return [part for part in whole.split(",") if part.strip()]


def _set_once(settings: dict, key: str, value: object, text: str) -> None:
    if settings.setdefault(key, value) != value:
        raise GyrotrackError(f"{text}: contradicts what is already given for {key}")


def _own_unit(name: str) -> float:
    """In mm or GeV, the unit that a column is kept in: the one that its name ends in, or else ours."""
    _, underscore, ending = name.rpartition("_")
    if underscore and ending != "m":  # `jet_m` is a mass
        return (MM | GEV).get(ending, 1.0)
    return 1.0


def _factor(name: str, text: str) -> float:
    """From `name=cm` or `name=0.001`."""
    unit = text.rpartition("=")[2].strip().lower()
    if name.endswith("_id"):
        raise GyrotrackError(f"unit {text}: an id has no unit")
    if (unit in MM and _ENERGY.fullmatch(name)) or (unit in GEV and _LENGTH.fullmatch(name)):
        raise GyrotrackError(f"unit {text}: mixes a length and an energy")
    if unit in MM | GEV:
        return (MM | GEV)[unit] / _own_unit(name)
    try:
        factor = float(unit)
    except ValueError:
        factor = math.nan
    if factor == 0 or not math.isfinite(factor):
        raise GyrotrackError(f"unit {text}: expected {_UNITS}, or a number to multiply by")
    return factor
