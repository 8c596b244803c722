"""What the fit knows of a detector, in the detector's own frame, whose z is its axis.

A point's *depth* is its distance from the axis in a barrel, and its z in any other detector. Hits gather at some
depths, the *layers*; a gas is cut into a dozen. Each layer has its hit errors and its material, and so has each gap
between two. The field is a quadratic polynomial in each of some *slabs* along z.

Material is given as the variance of the angle by which it scatters a particle with βp = 1 GeV.
"""

from typing import NamedTuple

import numpy as np

FIELD_TERMS = (
    "1",
    "z",
    "x",
    "y",
    "zz",
    "xx",
    "yy",
    "xz",
    "yz",
)  # each coordinate runs from -1 to 1 in its slab
VARIANCE_PER_X0 = 0.0136**2  # Highland's, in rad² GeV² for a radiation length


class LearnedApparatus(NamedTuple):
    """Arrays of float64, and scalars of the same type, which a kernel takes without rounding them."""

    barrel: bool
    size_mm: float  # the range of its depths, or the radius of a barrel
    width_mm: float  # how far hits lie from the axis
    places: np.ndarray  # (layers,) rising depths
    errors: np.ndarray  # (layers, 3, 3) a hit's covariance: in x, y, z, or in a barrel along φ, r, z
    thickness: np.ndarray  # (layers,) the material at a hit, at normal incidence
    density: (
        np.ndarray
    )  # (layers + 1,) the material in a mm of the gap before each layer, and beyond the last
    unseen: float  # the share of its thickness that a layer has where it is crossed without a hit
    energy_loss: float  # in GeV for a unit of material, at β = 1
    straggling: float  # the variance of that loss, in GeV² for a unit of material
    edges: np.ndarray  # (slabs + 1,) rising z
    field: np.ndarray  # (slabs, FIELD_TERMS, 3) in tesla
    usual_qop: float  # the median size of q/p, in 1 / GeV

    @property
    def bends(self) -> bool:
        return bool(self.field.any())

    def depths(self, points: np.ndarray) -> np.ndarray:
        return np.hypot(points[:, 0], points[:, 1]) if self.barrel else points[:, 2]

    def layers_of(self, points: np.ndarray) -> np.ndarray:
        return np.searchsorted((self.places[1:] + self.places[:-1]) / 2, self.depths(points))

    def in_field_times(self, factor: float) -> "LearnedApparatus":
        """With a stronger field, in which the same curvatures mean higher momenta."""
        return self._replace(field=self.field * factor, usual_qop=self.usual_qop / abs(factor))

    def typed(self) -> "LearnedApparatus":
        """With the one set of types that the kernel is compiled for."""
        values = (np.array(value, np.float64, order="C")[()] for value in self[1:])
        return LearnedApparatus(bool(self.barrel), *values)  # type: ignore[arg-type]


class Placement(NamedTuple):
    """Where the detector stands, and where its tracks come from."""

    axes: np.ndarray  # (3, 3) its x, y and z as rows, in the coordinates of the hits
    origin: np.ndarray  # (3,) in those too
    source_mm: float  # the z at which tracks start; unless it is a barrel, their parameters are given there
    two_way: bool  # whether tracks leave the axis towards both ends

    @property
    def axis(self) -> int:
        """The coordinate that is nearest to the detector's axis."""
        return int(np.abs(self.axes[2]).argmax())

    def coordinate(self, z_mm: float) -> float:
        """That coordinate of a point on the axis."""
        return float((self.origin + z_mm * self.axes[2])[self.axis])

    def local(self, xyz: np.ndarray) -> np.ndarray:
        return (np.asarray(xyz, np.float64) - self.origin) @ self.axes.T


def magnet_slabs(apparatus: LearnedApparatus) -> np.ndarray:
    """The slab that bends most, and those that have at least half of its field."""
    fields = apparatus.field[:, 0]
    strongest = fields[np.argmax(np.linalg.norm(fields, axis=1) * np.diff(apparatus.edges))]
    return np.flatnonzero(fields @ strongest >= strongest @ strongest / 2)


def central_field(apparatus: LearnedApparatus, placement: Placement) -> tuple[float, np.ndarray]:
    """The mean over the `magnet_slabs`, in tesla along a direction (3,) whose largest coordinate is positive."""
    slabs = magnet_slabs(apparatus)
    field = np.average(apparatus.field[slabs, 0], 0, np.diff(apparatus.edges)[slabs]) @ placement.axes
    tesla = float(np.copysign(np.linalg.norm(field), field[np.abs(field).argmax()]))
    return tesla, field / (tesla or 1)
