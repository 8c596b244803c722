"""What the fit concluded about its detector, in words."""

import numpy as np

from gyrotrack.tracking.trajectories.apparatus import (
    VARIANCE_PER_X0,
    LearnedApparatus,
    Placement,
    central_field,
    magnet_slabs,
)


def describe(apparatus: LearnedApparatus, placement: Placement, knows_field: bool) -> list[str]:
    axis = _direction_name(placement.axes[2])
    if apparatus.barrel:
        through = f" through {_point(placement.origin)} mm" if placement.origin.any() else ""
        lines = [f"a barrel about {axis}{through}; parameters are given at the perigee to that axis"]
        directions = {0: "rφ", 2: "the axis"}
    else:
        ways = "both ways along" if placement.two_way else "along"
        plane = f"{'xyz'[placement.axis]} = {placement.coordinate(placement.source_mm):.5g} mm"
        lines = [f"tracks fly {ways} {axis}; parameters are given at {plane}"]
        directions = {k: _direction_name(placement.axes[k]).lstrip("-") for k in (0, 1)}
    lines.append(_field(apparatus, placement, knows_field))
    errors = (f"{_range(apparatus.errors[:, k, k] ** 0.5)} mm along {name}" for k, name in directions.items())
    lines.append(f"hit errors are {', and '.join(errors)}")
    if knows_field:
        gaps = np.diff(apparatus.places, prepend=0 if apparatus.barrel else placement.source_mm).clip(0)
        material = apparatus.thickness.sum() + gaps @ apparatus.density[:-1]
        lines.append(
            f"a track crosses {material / VARIANCE_PER_X0:.2%} of a radiation length, "
            f"and loses {1e3 * apparatus.energy_loss * material:.2g} MeV"
        )
    return [f"fit: {line}" for line in lines]


def _field(apparatus: LearnedApparatus, placement: Placement, knows_field: bool) -> str:
    if not apparatus.bends:
        return "there is no field, so tracks are lines and have no momenta"
    tesla, direction = central_field(apparatus, placement)
    strength = f"{tesla:+.3f} T" if knows_field else "of unknown strength"
    text = f"the field is {strength} along {_direction_name(direction)}"
    if not apparatus.barrel:
        strong = magnet_slabs(apparatus)
        low, high = sorted(map(placement.coordinate, apparatus.edges[[strong[0], strong[-1] + 1]]))
        text += f", from {'xyz'[placement.axis]} = {low:.5g} to {high:.5g} mm"
    return text if knows_field else f"{text}; tracks have curvatures, and momenta if you give --field"


def _point(vector: np.ndarray) -> str:
    return f"({', '.join(f'{each + 0:.4g}' for each in vector.round(3))})"


def _direction_name(direction: np.ndarray) -> str:
    k = int(np.abs(direction).argmax())
    if abs(direction[k]) < 0.9999:
        return _point(direction)
    return f"-{'xyz'[k]}" if direction[k] < 0 else "xyz"[k]


def _range(values: np.ndarray) -> str:
    low, high = np.quantile(values, [0.05, 0.95])
    return f"{np.median(values):.2g}" if high < 1.5 * low else f"{low:.2g} to {high:.2g}"
