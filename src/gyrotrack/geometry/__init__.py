"""Spaces of constant curvature and their products, as plain torch functions and layers."""

from gyrotrack.geometry.adam import RiemannianAdam
from gyrotrack.geometry.hyperbolicity import gromov_delta, suggested_curvature
from gyrotrack.geometry.layers import (
    InterManifoldAttention,
    ManifoldLinear,
    ManifoldReLU,
    Prototypes,
    TangentLayerNorm,
)
from gyrotrack.geometry.signature import Factor, Signature
from gyrotrack.geometry.spaces import Points, Product, Space
from gyrotrack.geometry.stereographic import (
    add,
    conformal_factor,
    distance,
    exp,
    exp0,
    gyration,
    log,
    log0,
    matvec,
    midpoint,
    project,
    scale,
    transport,
)

__all__ = [
    "Factor",
    "InterManifoldAttention",
    "ManifoldLinear",
    "ManifoldReLU",
    "Points",
    "Product",
    "Prototypes",
    "RiemannianAdam",
    "Signature",
    "Space",
    "TangentLayerNorm",
    "add",
    "conformal_factor",
    "distance",
    "exp",
    "exp0",
    "gromov_delta",
    "gyration",
    "log",
    "log0",
    "matvec",
    "midpoint",
    "project",
    "scale",
    "suggested_curvature",
    "transport",
]
