import numpy as np
import pytest
from toy_clouds import CLOUDS, LABELS, ROUND, SETTINGS

from gyrotrack import Clusterer


@pytest.fixture(scope="session")
def model():
    """Trained on rays, whose labels are texts."""
    names = [np.where(label < 0, "none", np.char.add("ray ", label.astype(str))) for label in LABELS]
    return Clusterer.fit(CLOUDS, names, noise="none", preset=SETTINGS, device="cpu", **ROUND)
