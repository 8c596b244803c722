"""Fitted tracks in, vertices out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.tracking.vertices.assignment import assign
from gyrotrack.tracking.vertices.positions import fit_positions
from gyrotrack.tracking.vertices.selection import (
    CLOUD,
    PromptTracks,
    checked_tracks,
    prompt_tracks,
    refuse_unsuited,
)

MODEL = "collisions"  # the shipped clustering model, and its preset
MIN_TRACKS = 2  # in a vertex's fit


class Vertices(NamedTuple):
    """One event's vertices, by falling ΣpT², and its tracks in the order given.

    `position` (v, 3) in mm, `covariance` (v, 3, 3) and `sum_pt2` (v,) are the vertices'. Each track has a `vertex`
    from 0, or -1; the `probability` that this vertex is its own collision's, or 0; and whether it is `in_fit` of
    the position. `beam` (2,) and `beam_width` are in mm, as given or measured.
    """

    position: np.ndarray
    covariance: np.ndarray
    sum_pt2: np.ndarray
    vertex: np.ndarray
    probability: np.ndarray
    in_fit: np.ndarray
    beam: np.ndarray
    beam_width: float


@dataclass(frozen=True)
class Vertexer:
    """Groups one event's fitted tracks into collisions. `Vertexer.load` makes one.

    Parameters
    ----------
    clusterer
        The model that groups the precise tracks.

    Example
    -------
    >>> vertices = gyrotrack.Vertexer.load().find(tracker.fit(xyz, tracker.find(xyz)))
    """

    clusterer: Clusterer

    @classmethod
    def load(cls, model: str | Path = MODEL, device: str = "auto", threads: int | None = None) -> "Vertexer":
        """Open a vertex finder.

        Parameters
        ----------
        model
            The shipped `collisions`, or a folder from `train_vertexer`.
        device
            `auto`, `cpu` or `cuda`.
        threads
            How many cores it may use; by default, all that are allowed.

        Returns
        -------
        The vertexer.

        Example
        -------
        >>> vertexer = gyrotrack.Vertexer.load(threads=1)
        """
        clusterer = Clusterer.load(model, device, threads)
        if clusterer.columns != CLOUD:
            raise GyrotrackError(
                f"{model}: is no model for fitted tracks; use {MODEL}, or train one with "
                "tracks train-vertices (train_vertexer)"
            )
        return cls(clusterer)

    def find(
        self,
        fits: Any,
        beam_width_mm: float | None = None,
        *,
        beam_mm: ArrayLike | None = None,
        force: bool = False,
    ) -> Vertices:
        """Find and fit one event's vertices, and give a track one where that is more likely right than wrong.

        Parameters
        ----------
        fits
            A table with a row for each track, as from `Tracker.fit`. It needs `d0`, `z0`, `phi`, `eta`, `pt`,
            `cov_d0_d0`, `cov_d0_z0`, `cov_z0_z0` and `probability`.
        beam_width_mm
            The beam's σx and σy. By default 0.015, unless the tracks show a wider beam.
        beam_mm
            The beam's (x, y). By default it is measured from the tracks.
        force
            Answer even if the tracks do not suit the model.

        Returns
        -------
        `Vertices`, with arrays for the vertices and for the tracks.

        Example
        -------
        >>> vertices = gyrotrack.Vertexer.load().find(tracker.fit(xyz, tracker.find(xyz)))
        >>> primary_z_mm = vertices.position[0, 2]
        """
        tracks = checked_tracks(fits)
        if not force:
            refuse_unsuited(tracks)
        prompt = prompt_tracks(tracks, beam_mm, beam_width_mm)
        group = group_tracks(self.clusterer, prompt, force)
        vertex, probability = assign(prompt, group)
        fitted = (group != NOISE) & (vertex != NOISE)
        vertex, sum_pt2 = _numbered_by_sum_pt2(vertex, fitted, prompt.columns["pt"])
        assigned = vertex != NOISE
        fit = fit_positions(prompt.columns, np.where(fitted, vertex, NOISE), prompt.beam)

        def for_all_tracks(values: np.ndarray, otherwise: float) -> np.ndarray:
            column = np.full(len(tracks["pt"]), otherwise, values.dtype)
            column[prompt.rows[assigned]] = values[assigned]
            return column

        return Vertices(
            position=fit.position,
            covariance=fit.covariance,
            sum_pt2=sum_pt2,
            vertex=for_all_tracks(vertex, NOISE),
            probability=for_all_tracks(probability, 0),
            in_fit=for_all_tracks(fitted, False),
            beam=fit.beam_position,
            beam_width=prompt.beam.width_mm,
        )


def group_tracks(clusterer: Clusterer, prompt: PromptTracks, force: bool = False) -> np.ndarray:
    """The clusterer's group of each precise track, and `NOISE` for the others."""
    group = np.full(len(prompt.rows), NOISE)
    group[prompt.precise] = clusterer.find(prompt.cloud(), force=force)
    return group


def _numbered_by_sum_pt2(
    vertex: np.ndarray, fitted: np.ndarray, pt: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The vertices numbered by falling ΣpT² of their `fitted` tracks, and those sums. Too small ones are dropped."""
    count = vertex.max(initial=NOISE) + 1
    sum_pt2 = np.bincount(vertex[fitted], pt[fitted] ** 2, count)
    kept = np.flatnonzero(np.bincount(vertex[fitted], minlength=count) >= MIN_TRACKS)
    kept = kept[np.argsort(-sum_pt2[kept], kind="stable")]
    number = np.full(count + 1, NOISE)  # the last entry is for `NOISE` itself
    number[kept] = np.arange(len(kept))
    return number[vertex], sum_pt2[kept].astype(float)
