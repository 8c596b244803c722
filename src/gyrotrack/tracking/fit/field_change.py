"""A smooth change to a solenoid's field, which tracks alone can measure.

Near the axis, a field without currents is given by its three components on the axis. Each is a polynomial in z here.
Those across the axis come from a coil that is off it, or tilted. That along it is 0 at the centre, since tracks cannot
measure a field's strength. A field has no divergence, so with it comes Br = -(r / 2) dBz / dz.
It has no curl either, so Bz changes across the axis as Bx and By do along it.
"""

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor, nn

from gyrotrack.tracking.detector.layers import Layers, bin_edges

TERMS = 5
FIELD_STEP = (
    0.03  # of the central field for a unit of a parameter, so that one learning rate suits all of the fit
)


class FieldChange(nn.Module):
    """`terms` (3, TERMS) are the Legendre coefficients of Bz, Bx and By over the detector's length."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.terms = nn.Parameter(torch.zeros(3, TERMS))
        r, z = ((edges[:, 1:] + edges[:, :-1]) / 2 for edges in bin_edges(layers))
        length = np.abs(z).max()
        polynomials = legendre.legvander(z / length, TERMS - 1)
        slopes = polynomials[..., :-1] @ legendre.legder(np.eye(TERMS)) / length
        along = polynomials - legendre.legvander(0.0, TERMS - 1)
        basis = np.stack([along, -r[..., None] / 2 * slopes, polynomials, polynomials, slopes, slopes])
        self._basis = torch.tensor(FIELD_STEP * basis, dtype=torch.float32)

    def forward(self) -> Tensor:
        """(6, layers, bins): Bz, Br, Bx, By, ∂Bz/∂x and ∂Bz/∂y, over the central field."""
        return (self._basis @ self.terms[[0, 0, 1, 2, 1, 2], None, :, None])[..., 0]
