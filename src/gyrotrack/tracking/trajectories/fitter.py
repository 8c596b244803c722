"""The fit for a detector that has no layered description. `learning` makes one from labelled events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.tracking.fit.fitter import check_field, mass_squared
from gyrotrack.tracking.fit.perigee import perigee_of
from gyrotrack.tracking.trajectories.apparatus import (
    FIELD_TERMS,
    LearnedApparatus,
    Placement,
    central_field,
)
from gyrotrack.tracking.trajectories.description import describe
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
QUALITY_FEATURES = 4
COUNTS = ("hits", "outliers", "ndf")


def quality(fits: Mapping[str, np.ndarray]) -> np.ndarray:
    """(t, QUALITY_FEATURES) from which a track's probability is judged. NaN if it could not be fitted."""
    used = np.maximum(fits["hits"] - fits["outliers"], 1)
    misfit = np.log(1 + np.abs(fits["chi2"]) / np.maximum(fits["ndf"], 1))
    return np.column_stack(
        [np.ones(len(used)), np.log(used), misfit, fits["outliers"] / (used + fits["outliers"])]
    )


@dataclass(frozen=True, eq=False)
class TrajectoryFitter:
    """Fits lines, or curves in the field that it learned, on the CPU.

    `shares` are those of the `SOFTNESSES` among lines. Unless it `knows_field`, the apparatus has the field's shape
    but only an assumed strength, and momenta are NaN until the caller gives one. `scales` (5,) multiply the
    errors of the `parameters`, and `weights` turn a track's `quality` into the logit of its probability.
    """

    apparatus: LearnedApparatus
    placement: Placement
    shares: np.ndarray
    knows_field: bool
    scales: np.ndarray = field(default_factory=lambda: np.ones(5))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(QUALITY_FEATURES))

    @property
    def bends(self) -> bool:
        return self.apparatus.bends

    @property
    def field_tesla(self) -> float | None:
        """As `central_field` gives it: 0 without a field, and None if its strength is not known."""
        if self.bends and not self.knows_field:
            return None
        return central_field(self.apparatus, self.placement)[0]

    @property
    def is_about_z(self) -> bool:
        """Whether it is a barrel about the z axis, whose perigees are the usual ones."""
        is_in_place = np.array_equal(self.placement.axes, np.eye(3)) and not self.placement.origin.any()
        return self.apparatus.barrel and is_in_place

    @property
    def plane_mm(self) -> float:
        """The plane at which the parameters are given, unless it is a barrel."""
        return self.placement.coordinate(self.placement.source_mm)

    @property
    def parameters(self) -> tuple[str, ...]:
        """Those of the covariance."""
        return (PERIGEE if self.apparatus.barrel else plane_parameters(self.placement.axis)) + (
            "qop",
        ) * self.bends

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
        names = [
            "hits",
            *names,
            "chi2",
            "ndf",
            "outliers",
            "probability",
            *covariance_columns(self.parameters),
        ]
        return {name: np.int64 if name in COUNTS else np.float64 for name in names}

    def check_field(self, field_tesla: float | None) -> None:
        if field_tesla is not None and not self.bends:
            raise GyrotrackError(
                "this model's tracks are straight, so no field gives them momenta; leave out --field, or field_tesla="
            )
        check_field(field_tesla)

    def require_helices(self, purpose: str, field_tesla: float | None) -> None:
        """Refuse what needs momenta at the perigee to the z axis."""
        if not (self.is_about_z and self.bends):
            raise GyrotrackError(
                f"{purpose} needs tracks in a solenoid about the z axis, and this model's are not"
            )
        if not (field_tesla or self.field_tesla):
            raise GyrotrackError(f"{purpose} needs momenta; give the field with --field (field_tesla=)")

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
        own_tesla = central_field(self.apparatus, self.placement)[0]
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
        found["probability"] = 1 / (1 + np.exp(-(quality(found) * self.weights).sum(1).clip(-30, 30)))
        return {name: found[name] for name in self.columns}

    def flight_order(self, xyz: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The rows of the hits whose label is 0 or more: by rising label, and then along the flight."""
        rows = np.flatnonzero(labels >= 0)
        names, track = np.unique(labels[rows], return_inverse=True)
        with np.errstate(all="ignore"):
            points = self.placement.local(xyz[rows])
            ordered, loopers = order_tracks(self.apparatus, self.placement, points, track, len(names))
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
            values, jacobian = at_plane(frame, self.placement.axis, self.plane_mm)
            plane = np.full(len(frame), self.plane_mm)
            others = {
                "xyz"[self.placement.axis]: plane,
                "direction": np.sign(frame[:, 1, self.placement.axis]),
            }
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
        per_curvature = CURVATURE_PER_TESLA * central_field(apparatus, self.placement)[0] * scale / flat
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
            true = true_at_plane(particles, self.placement.axis, self.plane_mm)
            distance = np.abs(particles[f"v{'xyz'[self.placement.axis]}"] - self.plane_mm) * (
                not self.placement.two_way
            )
        is_prompt = distance < PROMPT * self.apparatus.size_mm
        return {name: np.where(is_prompt, true[name], np.nan) for name in self.parameters}

    def describe(self) -> list[str]:
        """What it concluded about the detector, as lines for the log."""
        return describe(self.apparatus, self.placement, self.knows_field)

    def to_tensors(self) -> dict[str, Tensor]:
        values = self.apparatus._asdict() | self.placement._asdict()
        values |= {
            "shares": self.shares,
            "scales": self.scales,
            "weights": self.weights,
            "knows_field": self.knows_field,
        }
        return {name: torch.tensor(np.array(value, np.float64, order="C")) for name, value in values.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "TrajectoryFitter":
        """The kernel checks no bounds, so every shape is checked here."""
        values = {name: tensor.double().numpy(force=True) for name, tensor in tensors.items()}
        layers, slabs = np.size(values.get("places", ())), np.size(values.get("edges", ())) - 1
        shapes = {
            **dict.fromkeys((*LearnedApparatus._fields, *Placement._fields, "knows_field"), ()),
            "places": (layers,),
            "errors": (layers, 3, 3),
            "thickness": (layers,),
            "density": (layers + 1,),
            "edges": (slabs + 1,),
            "field": (slabs, len(FIELD_TERMS), 3),
            "axes": (3, 3),
            "origin": (3,),
            "shares": SOFTNESSES.shape,
            "scales": (5,),
            "weights": (QUALITY_FEATURES,),
        }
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
        knows_field = bool(values["knows_field"])
        return cls(apparatus, placement, values["shares"], knows_field, values["scales"], values["weights"])
