"""Product manifolds by name, such as `H4xS2xR2`."""

import re
from dataclasses import dataclass

from gyrotrack.core.errors import GyrotrackError

INITIAL_CURVATURE = {"H": -1.2, "R": 0.0, "S": 1.0}  # Woodward et al. 2024, section 5
_FACTOR = re.compile(r"([HRS])([1-9][0-9]{0,3})")


@dataclass(frozen=True)
class Factor:
    """One space of constant curvature in a `Signature`.

    Parameters
    ----------
    kind
        H for hyperbolic, R for flat, or S for spherical.
    dimension
        The number of its coordinates.

    Example
    -------
    >>> Signature.parse("H4xS2").factors[0]
    Factor(kind='H', dimension=4)
    """

    kind: str
    dimension: int


@dataclass(frozen=True)
class Signature:
    """The name of a product of spaces.

    Parameters
    ----------
    factors
        In the order of their coordinates.

    Example
    -------
    >>> Signature.parse("H4xS2xR2").dimensions
    [4, 2, 2]
    """

    factors: tuple[Factor, ...]

    @classmethod
    def parse(cls, text: str) -> "Signature":
        """Read `H4xS2xR2`. Letter case and spaces do not matter, and × may stand for x."""
        plain = "".join(text.upper().split())
        parts = [_FACTOR.fullmatch(part) for part in re.split("[X×]", plain)]
        if not all(parts):
            raise GyrotrackError(
                f"{text!r} is not a geometry; give H, R or S with a dimension, as in H4 or H4xS2xR2"
            )
        return cls(tuple(Factor(part[1], int(part[2])) for part in parts if part))

    def __str__(self) -> str:
        return "x".join(f"{factor.kind}{factor.dimension}" for factor in self.factors)

    @property
    def dimensions(self) -> list[int]:
        return [factor.dimension for factor in self.factors]

    @property
    def family(self) -> str:
        """The kinds alone, as in `HxSxR`."""
        return "x".join(factor.kind for factor in self.factors)

    @property
    def flattened(self) -> "Signature":
        """The same dimensions, with every factor flat."""
        return Signature(tuple(Factor("R", factor.dimension) for factor in self.factors))

    @property
    def initial_curvatures(self) -> list[float]:
        """The paper's. Each repeat of a kind doubles it, so that the factors start out different."""
        kinds = [factor.kind for factor in self.factors]
        return [INITIAL_CURVATURE[kind] * 2 ** kinds[:i].count(kind) for i, kind in enumerate(kinds)]
