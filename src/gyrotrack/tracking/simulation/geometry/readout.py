"""The modules as sensors: their settings, what they measure of a crossing, and their noise."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.simulation.geometry.setup import SensorSetup
from gyrotrack.tracking.simulation.geometry.tables import CENTRE, U_AXIS, V_AXIS
from gyrotrack.tracking.simulation.particles import vectors
from gyrotrack.tracking.simulation.sensors import strip_centre

DEFAULT_PITCH_MM = 0.05
MIN_STRIP_MM = 0.5  # a longer pitch along v is a strip's length
DEFAULT_RADIATION_LENGTHS = 0.015  # a silicon module with its supports, as at the HL-LHC
OUTLIER_FACTOR = 5.0  # on the resolution of a hit whose charge a knock-on electron has spread


def with_sensors(modules: Columns, setups: Sequence[SensorSetup]) -> Columns:
    """The modules with a column for each setting of a sensor: from their pitches, and then from the `setups`."""
    pitch_u, pitch_v = (
        np.where(modules[name] > 0, modules[name], DEFAULT_PITCH_MM) for name in ("pitch_u", "pitch_v")
    )
    settings = {
        "sigma_u_mm": pitch_u / np.sqrt(12),
        "sigma_v_mm": pitch_v / np.sqrt(12),
        "strip_mm": np.where(pitch_v >= MIN_STRIP_MM, pitch_v, 0.0),
        "separation_mm": np.zeros(len(pitch_u)),
        "radiation_lengths": np.full(len(pitch_u), DEFAULT_RADIATION_LENGTHS),
    }
    centre = vectors(modules, *CENTRE)
    for setup in setups:
        chosen = np.ones(len(centre), bool)
        for kind, ids in (("volume", setup.volumes), ("layer", setup.layers)):
            if lacking := set(ids) - set(modules[f"{kind}_id"][chosen].tolist()):
                raise GyrotrackError(
                    f"the setup's sensors name {kind} {min(lacking)}, where the geometry has no modules"
                )
            chosen &= np.isin(modules[f"{kind}_id"], ids) if ids else True
        for name, column in settings.items():
            if getattr(setup, name) is not None:
                column[chosen] = getattr(setup, name)
        centre[chosen] += setup.shift_mm
    return modules | settings | dict(zip(CENTRE, centre.T, strict=True))


def measure(
    struck: Columns, module: np.ndarray, true_xyz: np.ndarray, outlier_share: float, rng: np.random.Generator
) -> np.ndarray:
    """Measured positions (n, 3) of crossings `true_xyz`. `struck` has the row of each one's `module` (n,)."""
    centre, along_u, along_v = (vectors(struck, *names) for names in (CENTRE, U_AXIS, V_AXIS))
    is_strip = struck["strip_mm"] > 0
    widening = np.where(rng.random(len(module)) < outlier_share, OUTLIER_FACTOR, 1.0)
    u = ((true_xyz - centre) * along_u).sum(1) + rng.normal(0, widening * struck["sigma_u_mm"])
    v = ((true_xyz - centre) * along_v).sum(1)
    v += rng.normal(0, np.where(is_strip, 0.0, widening * struck["sigma_v_mm"]))
    half_length = struck["module_hv"][is_strip]
    v[is_strip] = strip_centre(
        v[is_strip], np.minimum(struck["strip_mm"][is_strip], 2 * half_length), half_length
    )
    u, v = _merged(module, u, v, struck["separation_mm"])
    return centre + u[:, None] * along_u + v[:, None] * along_v


def _merged(
    module: np.ndarray, u: np.ndarray, v: np.ndarray, separation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Hits on a module that are closer than its `separation` in u and v form one cluster, and all get its centre."""
    rows = np.flatnonzero(separation > 0)
    points = np.stack([2.0 * module[rows], u[rows] / separation[rows], v[rows] / separation[rows]], 1)
    pairs = rows[KDTree(points, balanced_tree=False).query_pairs(1, p=np.inf, output_type="ndarray")]
    _, cluster = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(u), len(u))), False)
    sizes = np.bincount(cluster)
    return (np.bincount(cluster, u) / sizes)[cluster], (np.bincount(cluster, v) / sizes)[cluster]


def noise(modules: Columns, hits: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The module rows and positions (hits, 3) of noise that is spread evenly over the modules."""
    rows = rng.integers(len(modules["module_id"]), size=hits)
    narrow, wide = modules["module_minhu"][rows], modules["module_maxhu"][rows]
    along = rng.random(hits)
    u = rng.uniform(-1, 1, hits) * (narrow + along * (wide - narrow))
    v = (2 * along - 1) * modules["module_hv"][rows]
    centre, along_u, along_v = (vectors(modules, *names)[rows] for names in (CENTRE, U_AXIS, V_AXIS))
    return rows, centre + u[:, None] * along_u + v[:, None] * along_v
