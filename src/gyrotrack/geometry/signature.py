"""Product manifolds by name, such as `H4xS2xR2`."""

import re
from dataclasses import dataclass

from gyrotrack.core.errors import GyrotrackError

INITIAL_CURVATURE = {"H": -1.2, "R": 0.0, "S": 1.0}  # Woodward et al. 2024, section 5
_FACTOR = re.compile(r"([HRS])([1-9][0-9]{0,3})")


@dataclass(frozen=True)
class Factor:
    """One space of constant curvature: hyperbolic (H), flat (R) or spherical (S)."""

    kind: str
    dimension: int


@dataclass(frozen=True)
class Signature:
    """The factors of a product, in order."""

    factors: tuple[Factor, ...]

    @classmethod
    def parse(cls, text: str) -> "Signature":
        """Read `H4xS2xR2`. Letter case and spaces do not matter, and × may stand for x."""
        parts = [_FACTOR.fullmatch(part) for part in re.split("[X×]", "".join(text.upper().split()))]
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
