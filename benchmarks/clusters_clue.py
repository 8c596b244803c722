"""CLUEstering, the library of CLUE's authors, as a baseline for `calorimeter`. It is no dependency of ours."""

from importlib.util import find_spec

import numpy as np

from gyrotrack.applications import calorimeter
from gyrotrack.applications.catalogue import Application, application

# As for our own CLUE. `radius_cm` is also the least distance between seeds, so its steps are finer.
GRID = {
    "radius_cm": (2.6, 3.6, 4.3, 5.1, 5.7, 6.5, 8.0, 10.0),
    "seed_gev": calorimeter.GRID["seed_gev"],
    "outlier_cm": calorimeter.GRID["outlier_cm"],
    "depth_scale": calorimeter.GRID["depth_scale"],
    "fall": (0.0, 1.0, 2.0, 4.0),
}


def cluestering(
    cells: np.ndarray, radius_cm: float, seed_gev: float, outlier_cm: float, depth_scale: float, fall: float
) -> np.ndarray:
    """A neighbour counts half at no distance, and less by exp(-`fall`) at the radius. 0 is the usual kernel."""
    import CLUEstering

    clusterer = CLUEstering.clusterer(radius_cm, seed_gev, outlier_cm)
    clusterer.choose_kernel("exp", [fall / radius_cm, 0.5])
    clusterer.read_data((cells * [1, 1, depth_scale, 1]).T.tolist())
    clusterer.run_clue()
    return np.array(clusterer.cluster_ids)


def peers() -> dict[str, Application]:
    """`calorimeter` with that baseline, if it is installed."""
    if not find_spec("CLUEstering"):
        return {}
    return {"CLUEstering": application("calorimeter")._replace(baseline=cluestering, grid=GRID)}
