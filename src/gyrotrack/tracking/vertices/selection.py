"""Which tracks come from the beam, and what the clusterer sees of them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.memory import as_points, column_names
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.vertices.beam import Beam, find_beam, seen_from

NEEDED = ("d0", "z0", "phi", "eta", "pt", "cov_d0_d0", "cov_d0_z0", "cov_z0_z0", "probability")
# The clusterer's columns, under the names that its models store. "doubt" is the probability of a fake.
CLOUD = ("z0", "z0_error", "d0_pull", "pt", "abs_eta", "doubt")

# The shipped model learned from tracks with these cuts.
MIN_PROBABILITY = 0.5
MAX_D0_PULL = 4.0
MAX_D0_MM = 3.0
MAX_Z0_ERROR_MM = 0.3  # about the distance between neighbouring collisions at pile-up 200
MAX_PT_GEV = 20.0

ENOUGH_TRACKS = 20  # with fewer, an event can be odd by chance
MAX_MEDIAN_PT_GEV = 100.0  # the least that a tracker sees is 100 MeV, so a median above this is in MeV


class PromptTracks(NamedTuple):
    """The tracks that may come from a collision: their `rows` among all, and `columns` as seen from the `beam`."""

    rows: np.ndarray
    columns: Columns
    beam: Beam

    @property
    def precise(self) -> np.ndarray:
        """Which of them are good enough to find vertices with."""
        return _is_precise(self.columns)

    def cloud(self) -> np.ndarray:
        """(precise tracks, 6): the `CLOUD` columns."""
        tracks = take(self.columns, self.precise)
        columns = {
            "z0": tracks["z0"],
            "z0_error": np.sqrt(tracks["cov_z0_z0"]),
            "d0_pull": tracks["d0_pull"],
            "pt": tracks["pt"].clip(max=MAX_PT_GEV),
            "abs_eta": np.abs(tracks["eta"]),
            "doubt": 1 - tracks["probability"],
        }
        return np.column_stack([columns[name] for name in CLOUD])


def take(table: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def check_columns(names: Collection[str]) -> None:
    """Refuse the general fit's tracks, unless they are a solenoid's."""
    if "outliers" in names and "pt" not in names:
        raise GyrotrackError(
            "vertices are found among helices around a beam, and these tracks are lines or a dipole's"
        )


def checked_tracks(fits: Any) -> Columns:
    """The `NEEDED` columns. A track with NaN in any of them has no fit, and is NaN in all."""
    if column_names(fits) is None:
        raise GyrotrackError(f"tracks must be a table with the columns {', '.join(NEEDED)}")
    check_columns(column_names(fits) or ())
    table = as_points(fits, NEEDED)
    if table.ndim != 2:
        raise GyrotrackError("each column must hold one number for each track; give one event at a time")
    if np.isfinite(table[:, NEEDED.index("d0")]).sum() > 2 and np.isnan(table[:, NEEDED.index("pt")]).all():
        raise GyrotrackError(
            "the tracks have no pt; fit them again, and give the field with --field (field_tesla=)"
        )
    table[~np.isfinite(table).all(1)] = np.nan
    tracks = dict(zip(NEEDED, table.T, strict=True))
    if np.any(np.abs(tracks["probability"] - 0.5) > 0.5):
        raise GyrotrackError("a track's probability must be from 0 to 1; give 1 if the fitter has none")
    if np.any(np.abs(tracks["phi"]) > 2 * np.pi + 1e-3):
        raise GyrotrackError(f"phi reaches {np.nanmax(np.abs(tracks['phi'])):.4g}; give it in radians")
    return tracks


def refuse_unsuited(tracks: Columns) -> None:
    """Refuse an event whose tracks the clusterer would group wrongly, or not at all."""
    real = take(tracks, _is_usable(tracks))
    if len(real["pt"]) < ENOUGH_TRACKS:
        return
    remedy = "or pass --force (force=True)"
    if np.median(real["pt"]) > MAX_MEDIAN_PT_GEV:
        raise GyrotrackError(
            f"the tracks' median pt is {np.median(real['pt']):.4g}; give it in GeV, {remedy}"
        )
    if not _is_precise(real).any():
        raise GyrotrackError(
            f"the best error of z0 is {np.sqrt(real['cov_z0_z0'].min()):.3g}, and vertices are found with tracks "
            f"of under {MAX_Z0_ERROR_MM} mm; give lengths in mm, {remedy}"
        )


def prompt_tracks(
    tracks: Columns, beam_mm: ArrayLike | None = None, beam_width_mm: float | None = None
) -> PromptTracks:
    """From `checked_tracks`, with any further columns. What is not given of the beam is measured."""
    usable = _is_usable(tracks)
    beam = find_beam(take(tracks, usable & _is_precise(tracks)), beam_mm, beam_width_mm)
    rows = np.flatnonzero(usable)
    columns = seen_from(beam, take(tracks, rows))
    distance_mm = np.abs(columns["d0"])
    columns["d0_pull"] = distance_mm / np.sqrt(columns["cov_d0_d0"] + beam.width_mm**2)
    near = (columns["d0_pull"] < MAX_D0_PULL) & (distance_mm < max(MAX_D0_MM, MAX_D0_PULL * beam.width_mm))
    return PromptTracks(rows[near], take(columns, near), beam)


def _is_usable(tracks: Columns) -> np.ndarray:
    """Probably real, and with a positive covariance."""
    determinant = tracks["cov_d0_d0"] * tracks["cov_z0_z0"] - tracks["cov_d0_z0"] ** 2
    return (tracks["probability"] > MIN_PROBABILITY) & (tracks["cov_z0_z0"] > 0) & (determinant > 0)


def _is_precise(tracks: Columns) -> np.ndarray:
    return tracks["cov_z0_z0"] < MAX_Z0_ERROR_MM**2
