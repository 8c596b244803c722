"""Where each group of tracks meets.

A vertex at v predicts each of its tracks' (d0, z0) as H v, with H from the equations in `beam.py`. The vertices
scatter in x and y about the beam's position b, with the weight W = 1 / width². So the fit minimises

    Σ tracks (m - H v)ᵀ V⁻¹ (m - H v)  +  Σ vertices (v - b)ᵀ W (v - b)

in all vertices and b together. For a known b, each vertex is v = u + G b with the covariance C, where
C = (Σ Hᵀ V⁻¹ H + W)⁻¹, u = C Σ Hᵀ V⁻¹ m and G = C W. Put back, that leaves two equations for b.
"""

from typing import NamedTuple

import numpy as np

from gyrotrack.core.events import NOISE
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.vertices.beam import Beam

STUDENT_NDF = 8.0  # a track's errors are a Student's t, so that an outlier pulls little
REWEIGHTINGS = 4


class VertexFit(NamedTuple):
    """`position` (v, 3) and `covariance` (v, 3, 3) of the vertices, and the `beam_position` (2,), in mm."""

    position: np.ndarray
    covariance: np.ndarray
    beam_position: np.ndarray


def fit_positions(tracks: Columns, vertex: np.ndarray, beam: Beam) -> VertexFit:
    """`tracks` are as seen from the `beam`, and `vertex` (t,) numbers them from 0 without gaps, or is `NOISE`."""
    used = vertex != NOISE
    vertex = vertex[used]
    design, measured, precision = _measurements({name: column[used] for name, column in tracks.items()})
    information = design.mT @ precision @ design
    evidence = design.mT @ precision @ measured
    beam_weight = np.eye(3, 2) / beam.width_mm**2  # W, from the beam's (x, y) to a vertex's (x, y, z)

    weight = np.ones((len(vertex), 1, 1))
    for _ in range(REWEIGHTINGS):
        covariance = np.linalg.inv(_sum_by(vertex, weight * information) + beam_weight @ np.eye(2, 3))
        position = covariance @ _sum_by(vertex, weight * evidence)
        gain = covariance @ beam_weight
        shift, beam_covariance = _beam_shift(position, gain, beam)
        position += gain @ shift
        residual = measured - design @ position[vertex]
        weight = 1 / (1 + residual.mT @ precision @ residual / STUDENT_NDF)
    return VertexFit(
        position=position[:, :, 0] + np.append(beam.position, 0),
        covariance=covariance + gain @ beam_covariance @ gain.mT,
        beam_position=beam.position + shift[:, 0],
    )


def _measurements(tracks: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """H (t, 2, 3), m (t, 2, 1) and V⁻¹ (t, 2, 2)."""
    cos, sin = np.cos(tracks["phi"]), np.sin(tracks["phi"])
    slope = np.sinh(tracks["eta"])
    design = [
        [-sin, cos, np.zeros_like(cos)],
        [-cos * slope, -sin * slope, np.ones_like(cos)],
    ]
    measured = [[tracks["d0"]], [tracks["z0"]]]
    covariance = [
        [tracks["cov_d0_d0"], tracks["cov_d0_z0"]],
        [tracks["cov_d0_z0"], tracks["cov_z0_z0"]],
    ]
    design_by_track, measured_by_track, covariance_by_track = (
        np.array(matrix).transpose(2, 0, 1) for matrix in (design, measured, covariance)
    )
    return design_by_track, measured_by_track, np.linalg.inv(covariance_by_track)


def _sum_by(vertex: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    sums = np.zeros((vertex.max(initial=NOISE) + 1, *matrices.shape[1:]))
    np.add.at(sums, vertex, matrices)
    return sums


def _beam_shift(position: np.ndarray, gain: np.ndarray, beam: Beam) -> tuple[np.ndarray, np.ndarray]:
    """b (2, 1) and its covariance (2, 2), from Σ W (1 - G) b = Σ W u. Both are 0 for a beam that was given."""
    if beam.prior_mm == 0:
        return np.zeros((2, 1)), np.zeros((2, 2))
    information = (np.eye(2) - gain[:, :2]).sum(0) / beam.width_mm**2
    covariance = np.linalg.inv(information + np.eye(2) / beam.prior_mm**2)
    return covariance @ position[:, :2].sum(0) / beam.width_mm**2, covariance
