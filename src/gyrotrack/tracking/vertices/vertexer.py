"""Fitted tracks in, vertices out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.io.table.memory import as_points, column_names
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.vertices.fit import attach, fit_positions

MODEL = "collisions"  # the shipped clustering model, and its preset
NEEDED = ("d0", "z0", "phi", "eta", "pt", "cov_d0_d0", "cov_d0_z0", "cov_z0_z0", "probability")
CLOUD = ("z0", "z0_error", "d0_pull", "pt", "abs_eta", "doubt")
BEAM_WIDTH_MM = 0.015  # TrackML's
# Which tracks come from the beam, and which of those are precise enough to find vertices with.
MAX_D0_PULL, MAX_D0_MM, MIN_PROBABILITY, MAX_Z0_ERROR_MM = 4.0, 3.0, 0.5, 0.3


class Vertices(NamedTuple):
    """One event's vertices, by falling ΣpT², and its tracks in the order given.

    `position` (v, 3) in mm, `covariance` (v, 3, 3) and `sum_pt2` (v,) are the vertices'. Each track has a `vertex`
    from 0, or -1; the `probability` of that vertex among those found; and whether it is `in_fit` of its position.
    """

    position: np.ndarray
    covariance: np.ndarray
    sum_pt2: np.ndarray
    vertex: np.ndarray
    probability: np.ndarray
    in_fit: np.ndarray


@dataclass(frozen=True)
class Vertexer:
    """Groups one event's fitted tracks into collisions.

    >>> vertices = Vertexer.load().find(tracker.fit(xyz, labels))
    """

    clusterer: Clusterer

    @classmethod
    def load(cls, model: str | Path = MODEL, device: str = "auto", threads: int | None = None) -> "Vertexer":
        """The shipped model, or a folder from `train_vertexer`."""
        clusterer = Clusterer.load(model, device, threads)
        if clusterer.columns != CLOUD:
            raise GyrotrackError(
                f"{model}: is no model for fitted tracks; use {MODEL}, or tracks train-vertices"
            )
        return cls(clusterer)

    def find(self, fits: Any, beam_width_mm: float = BEAM_WIDTH_MM) -> Vertices:
        """From any table with the `NEEDED` columns of `Tracker.fit`. The beam holds x and y to its width."""
        if not 1e-4 <= beam_width_mm <= 10:
            raise GyrotrackError(f"the beam's width must be 0.0001 to 10 mm, not {beam_width_mm}")
        tracks = checked_tracks(fits)
        prompt, precise = select(tracks, beam_width_mm)
        group = np.full(len(prompt), NOISE)
        group[precise] = self.clusterer.find(as_cloud(rows(tracks, precise), beam_width_mm))
        vertex, sum_pt2 = _by_hardness(group, tracks["pt"])
        position, covariance = fit_positions(tracks, vertex, beam_width_mm)
        own, probability = rows(tracks, prompt), np.zeros(len(prompt))
        vertex[prompt], probability[prompt] = attach(
            own["z0"], own["cov_z0_z0"], vertex[prompt], position[:, 2], covariance[:, 2, 2]
        )
        return Vertices(position, covariance, sum_pt2, vertex, probability, group != NOISE)


def checked_tracks(fits: Any) -> Columns:
    """The `NEEDED` columns. A track with NaN in any of them has no fit, and is NaN in all."""
    if column_names(fits) is None:
        raise GyrotrackError(f"tracks must be a table with the columns {', '.join(NEEDED)}")
    if (table := as_points(fits, NEEDED)).ndim != 2:
        raise GyrotrackError("each column must hold one number for each track; give one event at a time")
    table[~np.isfinite(table).all(1)] = np.nan
    return dict(zip(NEEDED, table.T, strict=True))


def rows(table: Columns, kept: np.ndarray) -> Columns:
    return {name: column[kept] for name, column in table.items()}


def _d0_pull(tracks: Columns, beam_width_mm: float) -> np.ndarray:
    return np.abs(tracks["d0"]) / np.sqrt(np.abs(tracks["cov_d0_d0"]) + beam_width_mm**2)


def select(tracks: Columns, beam_width_mm: float = BEAM_WIDTH_MM) -> tuple[np.ndarray, np.ndarray]:
    """Which tracks may come from a collision, and which of those the vertices are found with."""
    d0, z0 = tracks["cov_d0_d0"], tracks["cov_z0_z0"]
    prompt = (z0 > 0) & (d0 * z0 > tracks["cov_d0_z0"] ** 2) & (tracks["probability"] > MIN_PROBABILITY)
    prompt &= (_d0_pull(tracks, beam_width_mm) < MAX_D0_PULL) & (np.abs(tracks["d0"]) < MAX_D0_MM)
    return prompt, prompt & (z0 < MAX_Z0_ERROR_MM**2)


def as_cloud(tracks: Columns, beam_width_mm: float = BEAM_WIDTH_MM) -> np.ndarray:
    """(n, 6): the `CLOUD` columns that the clusterer reads."""
    error, pull = np.sqrt(tracks["cov_z0_z0"]), _d0_pull(tracks, beam_width_mm)
    return np.c_[
        tracks["z0"], error, pull, tracks["pt"].clip(max=20), np.abs(tracks["eta"]), 1 - tracks["probability"]
    ]


def _by_hardness(group: np.ndarray, pt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The groups numbered by falling ΣpT², and those sums."""
    sums = np.bincount(group[group != NOISE], pt[group != NOISE] ** 2)
    order = np.argsort(-sums, kind="stable")
    return np.append(order.argsort(), NOISE)[group], sums[order]
