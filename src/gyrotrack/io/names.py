"""What a user's files call our columns, and in which units. This module is light, since `--help` imports it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gyrotrack.core.errors import GyrotrackError

MM = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
GEV = {"kev": 1e-6, "mev": 1e-3, "gev": 1.0, "tev": 1e3}
LENGTHS = ("x", "y", "z", "vx", "vy", "vz", "part_d0val", "part_d0err", "part_dzval", "part_dzerr")
ENERGIES = ("px", "py", "pz", "energy", *(f"part_{n}" for n in ("px", "py", "pz", "energy", "pt", "mass")))
_UNITS = "um, mm, cm, m, keV, MeV, GeV or TeV"


def plain_name(name: str) -> str:
    """The spelling under which columns are compared: `" Hit ID"` is `hit_id`."""
    return re.sub(r"[\s-]+", "_", name.strip('#"\ufeff \t\xa0')).lower()


@dataclass(frozen=True)
class Names:
    """`columns` gives the file's name for one of ours, and `factors` what to multiply it by, both by plain name.

    `tree` chooses among the tables of a ROOT or HDF5 file. `by_file` keeps apart files whose event numbers repeat.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    factors: Mapping[str, float] = field(default_factory=dict)
    tree: str | None = None
    by_file: bool = False

    @classmethod
    def parse(
        cls,
        columns: Iterable[str] = (),
        units: Iterable[str] = (),
        tree: str | None = None,
        by_file: bool = False,
    ) -> "Names":
        """From texts such as `x=hit_x,y=hit_y`, and `cm`, `MeV`, `depth=cm` or `time=0.001`."""
        mapped, factors, singled = {}, dict[str, float](), {}
        for text in _listed(columns):
            ours, _, theirs = map(str.strip, text.partition("="))
            if not ours or not theirs:
                raise GyrotrackError(f"--column {text}: expected OURS=THEIRS, as in x=hit_x")
            mapped[ours if ours.startswith("label_") else plain_name(ours)] = theirs  # a class keeps its case
        for text in _listed(units):
            name, _, unit = map(plain_name, text.rpartition("="))
            if name:
                singled[name] = (MM | GEV).get(unit) or _factor(text)
            elif unit in MM | GEV:
                factors |= dict.fromkeys(LENGTHS if unit in MM else ENERGIES, (MM | GEV)[unit])
            else:
                raise GyrotrackError(f"--unit {text}: expected {_UNITS}, or one for a column, as in depth=cm")
        return cls(mapped, factors | singled, tree, by_file)

    def check(self, known: Collection[str]) -> None:
        """Refuse a name that is none of the `known` columns, since a misspelt one would do nothing."""
        plain = set(map(plain_name, known))
        unread = {*map(plain_name, self.columns), *self.factors} - plain
        for kind in (LENGTHS, ENERGIES):
            if plain.intersection(kind):
                unread -= set(kind) - set(self.columns)
            elif unread >= set(kind):
                unread = unread - set(kind) | {f"like {kind[0]}"}
        if unread:
            raise GyrotrackError(
                f"--column or --unit names a column {min(unread)}, which is not read here; "
                f"the columns are {', '.join(known)}"
            )


AS_GIVEN = Names()


def _listed(texts: Iterable[str]) -> list[str]:
    return [part for text in texts for part in text.split(",") if part.strip()]


def _factor(text: str) -> float:
    try:
        factor = float(text.rpartition("=")[2])
    except ValueError:
        factor = math.nan
    if not (factor and math.isfinite(factor)):
        raise GyrotrackError(f"--unit {text}: expected {_UNITS}, or a number to multiply by")
    return factor
