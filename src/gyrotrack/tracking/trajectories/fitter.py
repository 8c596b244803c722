"""The fit for a detector that has no layered description. `learning` makes one from labelled events."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.fit.fitter import check_field, mass_squared
from gyrotrack.tracking.fit.perigee import perigee_of
from gyrotrack.tracking.trajectories.apparatus import (
    FIELD_TERMS,
    VARIANCE_PER_X0,
    LearnedApparatus,
    Placement,
)
from gyrotrack.tracking.trajectories.kalman import REFERENCE
from gyrotrack.tracking.trajectories.motion import CURVATURE_PER_TESLA
from gyrotrack.tracking.trajectories.ordering import order_tracks
from gyrotrack.tracking.trajectories.parameters import (
    PERIGEE,
    at_perigee,
    at_plane,
    covariance_columns,
    plane_parameters,
    true_at_plane,
)
from gyrotrack.tracking.trajectories.passes import SOFTNESSES, follow_curves, follow_lines
from gyrotrack.tracking.trajectories.sweeps import START_ANGLE_RAD, START_QOP, Swept, sweep

PROMPT = 0.02  # of the detector's size: from further off, a particle never saw what lies on the way
COUNTS = ("hits", "outliers", "ndf")


def strongest_field(apparatus: LearnedApparatus, placement: Placement) -> tuple[float, np.ndarray]:
    """The field on the axis where it is strongest, or at a barrel's centre, in tesla along a direction (3,).

    The direction's largest coordinate is positive.
    """
    means = apparatus.field[:, 0].copy()
    if not apparatus.barrel:
        means += apparatus.field[:, FIELD_TERMS.index("zz")] / 3
    field = means[np.linalg.norm(means, axis=1).argmax()] @ placement.axes
    tesla = float(np.copysign(np.linalg.norm(field), field[np.abs(field).argmax()]))
    return tesla, field / (tesla or 1)


@dataclass(frozen=True, eq=False)
class TrajectoryFitter:
    """Fits lines, or curves in the field that it learned, on the CPU.

    `shares` are those of the `SOFTNESSES` among lines. Unless it `knows_field`, the apparatus has the field's shape
    but only an assumed strength, and momenta are NaN until the caller gives one. `scales` (5,) multiply the
    errors of the `parameters`.
    """

    apparatus: LearnedApparatus
    placement: Placement
    shares: np.ndarray
    knows_field: bool
    scales: np.ndarray

    @property
    def bends(self) -> bool:
        return self.apparatus.bends

    @property
    def field_tesla(self) -> float | None:
        """As `strongest_field` gives it: 0 without a field, and None if its strength is not known."""
        if self.bends and not self.knows_field:
            return None
        return strongest_field(self.apparatus, self.placement)[0]

    @property
    def axis(self) -> int:
        """The coordinate that is nearest to the detector's axis."""
        return int(np.abs(self.placement.axes[2]).argmax())

    @property
    def is_about_z(self) -> bool:
        """Whether it is a barrel about the z axis, whose perigees are the usual ones."""
        is_in_place = np.array_equal(self.placement.axes, np.eye(3)) and not self.placement.origin.any()
        return self.apparatus.barrel and is_in_place

    @property
    def plane_mm(self) -> float:
        """That coordinate of the plane at which the parameters are given, unless it is a barrel."""
        return float((self.placement.origin + self.placement.source_mm * self.placement.axes[2])[self.axis])

    @property
    def parameters(self) -> tuple[str, ...]:
        """Those of the covariance."""
        return (PERIGEE if self.apparatus.barrel else plane_parameters(self.axis)) + ("qop",) * self.bends

    @cached_property
    def columns(self) -> dict[str, type]:
        """The names and types of what a call returns."""
        if self.apparatus.barrel:
            names = ["charge", "pt"] * self.bends + ["eta", "phi", "d0", "z0"]
        else:
            names = ["charge", "p"] * self.bends + ["x", "y", "z", *self.parameters[2:4], "direction"]
        names += ["qop"] * self.bends
        if self.field_tesla is None:
            names += ["curvature", "sigma_curvature"]
        names = ["hits", *names, "chi2", "ndf", "outliers", *covariance_columns(self.parameters)]
        return {name: np.int64 if name in COUNTS else np.float64 for name in names}

    def check_field(self, field_tesla: float | None) -> None:
        if field_tesla is not None and not self.bends:
            raise GyrotrackError(
                "this model's tracks are straight, so no field gives them momenta; leave out --field, or field_tesla="
            )
        check_field(field_tesla)

    def __call__(
        self,
        xyz: np.ndarray,
        rows: np.ndarray,
        track: np.ndarray,
        tracks: int,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
    ) -> dict[str, np.ndarray]:
        """The `columns`, each (tracks,). The hit `xyz[rows[i]]` is on `track[i]`, which is from 0 to `tracks` - 1.

        A track with too few hits for its parameters has NaN.
        """
        self.check_field(field_tesla)
        mass2 = mass_squared(mass_gev)
        own_tesla = strongest_field(self.apparatus, self.placement)[0]
        factor = 1.0 if field_tesla is None else field_tesla / own_tesla
        # Material that was learned at an assumed strength is right only at that strength.
        apparatus = self.apparatus.in_field_times(factor) if self.knows_field else self.apparatus
        track = np.asarray(track, np.int64)
        with np.errstate(all="ignore"):  # degenerate tracks end as NaN
            swept = self._sweep(apparatus, self.placement.local(xyz[rows]), track, tracks, mass2)
            found, covariance = self._geometry(apparatus, swept)
            if self.bends:
                per_qop = 1.0 if self.knows_field else np.nan if field_tesla is None else 1 / factor
                found |= self._momenta(apparatus, swept, covariance, per_qop)
        found |= {name: covariance[:, a, b] for name, (a, b) in covariance_columns(self.parameters).items()}
        found["chi2"] = swept.chi2
        ndf = 2 * swept.used - len(self.parameters)
        fitted = (ndf >= 0) & np.isfinite(swept.chi2) & (swept.covariance[:, 2, 2] < START_ANGLE_RAD**2 / 2)
        found = {name: np.where(fitted, values, np.nan) for name, values in found.items()}
        found["hits"] = np.bincount(track, minlength=tracks)
        found["ndf"] = np.where(fitted, ndf, 0)
        found["outliers"] = np.where(fitted, found["hits"] - swept.used, 0)
        return {name: found[name] for name in self.columns}

    def flight_order(self, xyz: np.ndarray, rows: np.ndarray, track: np.ndarray, tracks: int) -> np.ndarray:
        """The `rows`, by track and along its flight."""
        with np.errstate(all="ignore"):
            points = self.placement.local(xyz[rows])
            ordered, loopers = order_tracks(self.apparatus, self.placement, points, track, tracks)
            if len(loopers):
                ordered, _ = follow_curves(self.apparatus, ordered, loopers, mass_squared(None))
        return rows[ordered.rows]

    def _sweep(
        self, apparatus: LearnedApparatus, points: np.ndarray, track: np.ndarray, tracks: int, mass2: float
    ) -> Swept:
        ordered, loopers = order_tracks(apparatus, self.placement, points, track, tracks)
        if self.bends:
            ordered, inverse_p = follow_curves(apparatus, ordered, loopers, mass2)
        else:
            ordered, chances = follow_lines(apparatus, ordered, self.shares)
            inverse_p, mass2 = np.exp((chances * np.log(SOFTNESSES)).sum(1)), 0.0
        targets = np.tile([0.0, 0.0, self.placement.source_mm], (tracks, 1))
        return sweep(apparatus, ordered, inverse_p, mass2, targets, REFERENCE)

    def _geometry(
        self, apparatus: LearnedApparatus, swept: Swept
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The columns of position and direction, and the covariance (t, 5, 5) of the `parameters`."""
        if apparatus.barrel:
            values, jacobian = at_perigee(
                swept.frame, -CURVATURE_PER_TESLA * apparatus.field[0, 0, 2] * swept.qop
            )
            others = {"eta": -np.log(np.tan(values[:, 3] / 2))}
        else:
            frame = swept.frame @ self.placement.axes
            frame[:, 0] += self.placement.origin
            values, jacobian = at_plane(frame, self.axis, self.plane_mm)
            plane = np.full(len(frame), self.plane_mm)
            others = {"xyz"[self.axis]: plane, "direction": np.sign(frame[:, 1, self.axis])}
        found = dict(zip(self.parameters, values.T, strict=False)) | others
        jacobian *= self.scales[:, None]
        return found, jacobian @ swept.covariance @ jacobian.mT

    def _momenta(
        self, apparatus: LearnedApparatus, swept: Swept, covariance: np.ndarray, per_qop: float
    ) -> dict[str, np.ndarray]:
        """With the swept q/p times `per_qop`, which is applied to `covariance` too."""
        # A track that never reached the field still has the error that it started with.
        is_measured = covariance[:, 4, 4] < (START_QOP * apparatus.usual_qop) ** 2 / 2
        scale = np.where(is_measured, 1, np.nan)
        flat = np.hypot(swept.frame[:, 1, 0], swept.frame[:, 1, 1]) if apparatus.barrel else 1.0
        per_curvature = CURVATURE_PER_TESLA * strongest_field(apparatus, self.placement)[0] * scale / flat
        sigma_curvature = np.abs(per_curvature) * np.sqrt(covariance[:, 4, 4])
        covariance[:, 4] *= (per_qop * scale)[:, None]
        covariance[:, :, 4] *= (per_qop * scale)[:, None]
        qop = per_qop * scale * swept.qop
        return {
            "qop": qop,
            "charge": np.sign(qop),
            "pt" if apparatus.barrel else "p": flat / np.abs(qop),
            "curvature": per_curvature * swept.qop,
            "sigma_curvature": sigma_curvature,
        }

    def true_parameters(self, particles: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The `parameters` of particles with `vx`..`vz`, `px`..`pz` and `q`, or NaN where they start far from there."""
        if self.apparatus.barrel:
            vertex = self.placement.local(np.column_stack([particles[f"v{k}"] for k in "xyz"]))
            momentum = np.column_stack([particles[f"p{k}"] for k in "xyz"]) @ self.placement.axes.T
            local = {
                f"{a}{k}": values[:, i]
                for a, values in (("v", vertex), ("p", momentum))
                for i, k in enumerate("xyz")
            }
            true = perigee_of(local | {"q": particles["q"]}, self.apparatus.field[0, 0, 2])
            distance = np.hypot(vertex[:, 0], vertex[:, 1])
        else:
            true = true_at_plane(particles, self.axis, self.plane_mm)
            distance = np.abs(particles[f"v{'xyz'[self.axis]}"] - self.plane_mm) * (
                not self.placement.two_way
            )
        is_prompt = distance < PROMPT * self.apparatus.size_mm
        return {name: np.where(is_prompt, true[name], np.nan) for name in self.parameters}

    def describe(self) -> list[str]:
        """What it concluded about the detector, as lines for the log."""
        apparatus, placement = self.apparatus, self.placement
        axis = _direction_name(placement.axes[2])
        if apparatus.barrel:
            through = f" through {_point(placement.origin)} mm" if placement.origin.any() else ""
            lines = [f"fit: a barrel about {axis}{through}; parameters are given at the perigee to that axis"]
        else:
            ways = "both ways along" if placement.two_way else "along"
            lines = [
                f"fit: tracks fly {ways} {axis}; parameters are given at {'xyz'[self.axis]} = {self.plane_mm:.5g} mm"
            ]
        lines.append(f"fit: {self._describe_field()}")
        names = ("rφ", None, "the axis") if apparatus.barrel else map(_direction_name, placement.axes[:2])
        sigmas = np.sqrt(apparatus.errors.diagonal(axis1=1, axis2=2)).T
        errors = [
            f"{_range(each)} mm along {name.lstrip('-')}"
            for name, each in zip(names, sigmas, strict=False)
            if name
        ]
        lines.append(f"fit: hit errors are {', and '.join(errors)}")
        if self.knows_field:
            gaps = np.diff(apparatus.places, prepend=0 if apparatus.barrel else placement.source_mm).clip(0)
            material = (apparatus.thickness.sum() + gaps @ apparatus.density[:-1]) / VARIANCE_PER_X0
            loss_mev = 1e3 * apparatus.energy_loss * VARIANCE_PER_X0 * material
            lines.append(
                f"fit: a track crosses {material:.2%} of a radiation length, and loses {loss_mev:.2g} MeV"
            )
        return lines

    def _describe_field(self) -> str:
        if not self.bends:
            return "there is no field, so tracks are lines and have no momenta"
        tesla, direction = strongest_field(self.apparatus, self.placement)
        strength = f"{tesla:+.3f} T" if self.knows_field else "of unknown strength"
        text = f"the field is {strength} along {_direction_name(direction)}"
        if not self.apparatus.barrel:
            strong = np.flatnonzero(np.linalg.norm(self.apparatus.field[:, 0], axis=1) > 0.2 * abs(tesla))
            ends = (
                self.apparatus.edges[[strong[0], strong[-1] + 1]]
                if len(strong)
                else self.apparatus.edges[[0, -1]]
            )
            low, high = np.sort(self.placement.origin[self.axis] + ends * self.placement.axes[2, self.axis])
            text += f", from {'xyz'[self.axis]} = {low:.5g} to {high:.5g} mm"
        return (
            text if self.knows_field else f"{text}; tracks have curvatures, and momenta if you give --field"
        )

    def to_tensors(self) -> dict[str, Tensor]:
        values = self.apparatus._asdict() | self.placement._asdict()
        values |= {"shares": self.shares, "scales": self.scales, "knows_field": self.knows_field}
        return {name: torch.tensor(np.array(value, np.float64, order="C")) for name, value in values.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "TrajectoryFitter":
        """The kernel checks no bounds, so every shape is checked here."""
        values = {name: tensor.double().numpy(force=True) for name, tensor in tensors.items()}
        layers, slabs = np.size(values.get("places", ())), np.size(values.get("edges", ())) - 1
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
            (*LearnedApparatus._fields, *Placement._fields), ()
        )
        shapes |= {
            "places": (layers,),
            "errors": (layers, 3, 3),
            "thickness": (layers,),
            "density": (layers + 1,),
        }
        shapes |= {
            "edges": (slabs + 1,),
            "field": (slabs, len(FIELD_TERMS), 3),
            "axes": (3, 3),
            "origin": (3,),
        }
        shapes |= {"shares": SOFTNESSES.shape, "scales": (5,), "knows_field": ()}
        sizes = ("thickness", "density", "unseen", "energy_loss", "straggling", "usual_qop", "shares")
        is_sound = (
            {name: value.shape for name, value in values.items()} == shapes
            and min(layers, slabs) > 0
            and all(np.isfinite(value).all() for value in values.values())
            and all((values[name] >= 0).all() for name in sizes)
            and min(values["size_mm"], values["width_mm"], values["shares"].sum()) > 0
            and all((np.diff(values[name]) > 0).all() for name in ("places", "edges"))
            and (np.linalg.eigvalsh(values["errors"]) > 0).all()
            and np.allclose(values["axes"] @ values["axes"].T, np.eye(3))
            and values["field"][:, 0].any() == values["field"].any() == (values["usual_qop"] > 0)
        )
        if not is_sound:
            raise GyrotrackError("its fit is damaged")
        apparatus = LearnedApparatus(*(values[name] for name in LearnedApparatus._fields)).typed()  # type: ignore[arg-type]
        placement = Placement(
            values["axes"], values["origin"], float(values["source_mm"]), bool(values["two_way"])
        )
        return cls(apparatus, placement, values["shares"], bool(values["knows_field"]), values["scales"])


def _point(vector: np.ndarray) -> str:
    return f"({', '.join(f'{each + 0:.4g}' for each in vector.round(3))})"


def _direction_name(direction: np.ndarray) -> str:
    k = int(np.abs(direction).argmax())
    return "-" * bool(direction[k] < 0) + "xyz"[k] if abs(direction[k]) > 0.9999 else _point(direction)


def _range(values: np.ndarray) -> str:
    low, high = np.quantile(values, [0.05, 0.95])
    return f"{np.median(values):.2g}" if high < 1.5 * low else f"{low:.2g} to {high:.2g}"
