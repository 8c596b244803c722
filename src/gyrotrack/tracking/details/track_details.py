"""The details of one event's tracks, as tables."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.kernels.segments import spans
from gyrotrack.tracking.details.crossing import Target, carried, transverse_path
from gyrotrack.tracking.details.frames import layer_residuals, momentum_with_jacobian, position_jacobian
from gyrotrack.tracking.details.holes import find_holes
from gyrotrack.tracking.details.smoother import HitsByTrack, unbiased_states
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.fit.fitter import mass_squared
from gyrotrack.tracking.fit.kalman import OUTLIER_CHI2
from gyrotrack.tracking.fit.radiation import radiation
from gyrotrack.tracking.tracker import Tracker

Table = dict[str, np.ndarray]


class TrackDetails:
    """Fits one event's tracks, and says what lies behind each fit.

    `tracks` has the columns of `Tracker.fit`, and each track's numbers of `layers`, `holes` and `outliers`. `hits`
    has a row for each distinct hit of a fitted track, along its flight: `track_id`, its `row` in `xyz`, `layer`,
    `residual_u`, `residual_v`, `error_u`, `error_v`, `chi2` and `outlier`. `holes` has the `track_id` and `layer` of
    each hole. `layers` describes the layers: `barrel`, `place`, `low` and `high`.

    Parameters
    ----------
    tracker
        The model that fits.
    xyz, labels, field_tesla, mass_gev, force
        As for `Tracker.fit`.

    Example
    -------
    >>> details = gyrotrack.TrackDetails(tracker, xyz, tracker.find(xyz))
    >>> pulls = details.hits["residual_u"] / details.hits["error_u"]
    """

    @plain_torch()
    @torch.no_grad()
    def __init__(
        self,
        tracker: Tracker,
        xyz: Any,
        labels: Any,
        *,
        field_tesla: float | None = None,
        mass_gev: float | None = None,
        force: bool = False,
    ) -> None:
        tracker.require_layers("TrackDetails")
        fits = tracker.fit(xyz, labels, field_tesla=field_tesla, mass_gev=mass_gev, force=force)
        fitter = tracker.require_fit(field_tesla)
        track_id, hit_table, ordered = tracker.ordered_hits(xyz, labels)
        self._bend_at_1_gev = fitter.curvature_at_1_gev(field_tesla)
        self._mass2 = mass_squared(mass_gev)
        self._fitted = torch.from_numpy(np.flatnonzero(np.isfinite(fits["chi2"])))
        sizes = ordered.sizes[self._fitted]
        slots, starts = spans(ordered.starts[self._fitted], sizes)
        rows = ordered.rows[slots]
        layer_bin = hit_table.tags[LAYER_BIN]
        losses = radiation(hit_table, ordered, fitter.surfaces(), abs(self._bend_at_1_gev), self._mass2)
        surfaces = fitter.surfaces().double()
        self._hits = HitsByTrack(
            starts=starts[:-1].long(),
            sizes=sizes.long(),
            xyz=hit_table.hits[:3, rows].T.double(),
            surfaces=surfaces[layer_bin[rows]],
            seed=ordered.helix[self._fitted].double(),
            middle=surfaces[layer_bin[ordered.middle[self._fitted]]],
            losses=losses[slots].double(),
        )
        unbiased, self._seed_bend = unbiased_states(self._hits, abs(self._bend_at_1_gev), self._mass2)
        self._smoothed, chi2 = unbiased.updated(self._hits.xyz, self._hits.surfaces)
        residuals = layer_residuals(unbiased, self._hits.xyz, self._hits.surfaces)

        track = self._fitted.repeat_interleave(sizes).numpy()
        layer = (layer_bin[rows] // BINS_PER_LAYER).long().numpy()
        outlier = (chi2 > OUTLIER_CHI2).numpy()
        layers = tracker.detector.layers
        hole_track, hole_layer = find_holes(layers, self._hits.xyz.numpy(), layer, track)
        self.layers: Table = {
            name: getattr(layers, name).numpy(force=True).copy()
            for name in ("barrel", "place", "low", "high")
        }
        self.holes: Table = {"track_id": track_id[hole_track], "layer": hole_layer}
        self.hits: Table = {
            "track_id": track_id[track],
            "row": hit_table.tags[POINT, rows].long().numpy(),
            "layer": layer,
            **dict(zip(("residual_u", "residual_v"), residuals.values.T.numpy(), strict=True)),
            **dict(zip(("error_u", "error_v"), residuals.errors.T.numpy(), strict=True)),
            "chi2": chi2.numpy(),
            "outlier": outlier.astype(np.int64),
        }
        self.tracks: Table = fits | {
            "layers": np.bincount(np.unique(np.stack([track, layer]), axis=1)[0], minlength=len(track_id)),
            "holes": np.bincount(hole_track, minlength=len(track_id)),
            "outliers": np.bincount(track[outlier], minlength=len(track_id)),
        }

    def at_radius(self, radius_mm: float) -> Table:
        """Each track where it crosses a cylinder about the z axis.

        Parameters
        ----------
        radius_mm
            The cylinder's.

        Returns
        -------
        For each row of `tracks`: its `position` (t, 3) in mm, its `momentum` (t, 3) in GeV, and the `covariance`
        (t, 6, 6) of both. They are NaN if the track does not get there within half a turn and 2 m of a hit.

        Example
        -------
        >>> position = gyrotrack.TrackDetails(tracker, xyz, tracker.find(xyz)).at_radius(1100)["position"]
        """
        if not 0 < radius_mm < math.inf:
            raise GyrotrackError(f"the radius must be above 0 mm, not {radius_mm}")

        def cylinder(point: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            transverse = point * point.new_tensor([1, 1, 0])
            return transverse.norm(dim=1) - radius_mm, torch.nn.functional.normalize(transverse)

        return self._at(cylinder)

    def at_plane(self, point_mm: ArrayLike, normal: ArrayLike) -> Table:
        """Each track where it crosses a plane.

        Parameters
        ----------
        point_mm, normal
            (x, y, z) of a point in the plane, and a vector at right angles to it.

        Returns
        -------
        As `at_radius` does. A plane behind a track's first hit is reached by going back.

        Example
        -------
        >>> states = gyrotrack.TrackDetails(tracker, xyz, tracker.find(xyz)).at_plane((0, 0, 3000), (0, 0, 1))
        """
        origin = _vector(point_mm, "the point")
        unit = _vector(normal, "the normal")
        if not unit.any():
            raise GyrotrackError("the normal must not be 0")
        unit /= unit.norm()
        return self._at(lambda point, _: ((point - origin) @ unit, unit.expand_as(point)))

    def at_point(self, point_mm: ArrayLike) -> Table:
        """Each track where it passes nearest to a point, as seen along z: its perigee about that point.

        Parameters
        ----------
        point_mm
            (x, y, z), such as a vertex. Its z has no effect.

        Returns
        -------
        As `at_radius` does.

        Example
        -------
        >>> states = gyrotrack.TrackDetails(tracker, xyz, tracker.find(xyz)).at_point((0.1, 0, 0))
        """
        origin = _vector(point_mm, "the point")

        def abreast(point: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
            forward = direction * direction.new_tensor([1, 1, 0])
            return ((point - origin) * forward).sum(1), forward

        return self._at(abreast)

    @plain_torch()
    def _at(self, target: Target) -> Table:
        hits = self._hits
        path, point = transverse_path(self._smoothed, hits.surfaces, target)
        # The hit with the shortest way ahead, or else the first one.
        track = torch.arange(len(hits.sizes)).repeat_interleave(hits.sizes)
        rows = torch.from_numpy(np.lexsort((path.where(path >= 0, math.inf).numpy(), track.numpy())))[
            hits.starts
        ]
        states = self._smoothed.take(rows)
        behind = (path[rows] < 0).nonzero()[:, 0]
        entering = states.take(behind).across_material(
            hits.surfaces[rows[behind]],
            self._seed_bend[behind],
            abs(self._bend_at_1_gev),
            self._mass2,
            outwards=False,
        )
        states.put(behind, entering)

        states, normal = carried(states, hits.surfaces[rows], point[rows], target)
        momentum, momentum_jacobian = momentum_with_jacobian(states, self._bend_at_1_gev)
        jacobian = torch.cat([position_jacobian(states, normal), momentum_jacobian], 1)
        found = {
            "position": states.values[:, :3],
            "momentum": momentum,
            "covariance": jacobian @ states.covariance @ jacobian.mT,
        }
        reached = path[rows].isfinite()
        table = {}
        for name, values in found.items():
            table[name] = np.full((len(self.tracks["track_id"]), *values.shape[1:]), np.nan)
            table[name][self._fitted[reached].numpy()] = values[reached].numpy()
        return table


def _vector(given: ArrayLike, what: str) -> Tensor:
    vector = np.asarray(given)
    if vector.shape != (3,) or vector.dtype.kind not in "iuf" or not np.isfinite(vector).all():
        raise GyrotrackError(f"{what} must be three finite numbers, x, y and z, not {given!r}")
    return torch.tensor(vector, dtype=torch.float64, device="cpu")
