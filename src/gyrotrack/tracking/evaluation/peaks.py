"""The masses of the K⁰s and the Λ, which test the fit's momenta with no truth."""

from contextlib import suppress

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.histograms import BinnedSum, Bins, BinValues, Histogram
from gyrotrack.tracking.vertices.secondary import find_secondary_vertices

KNOWN_MASS_GEV = {"mass_k0s": 0.497611, "mass_lambda": 1.115683}  # the Particle Data Group's
MAX_TRACKS = 100_000  # they hold about a thousand K⁰s; pairing them takes longer than all else in a report
MAX_MASS_ERROR_GEV = 0.02  # forward pairs with larger errors would only blur the peaks
MIN_VERTICES = 10


class MassPeaks:
    """From as many events as it takes to have `MAX_TRACKS`."""

    def __init__(self) -> None:
        self.events = 0
        self._tracks = 0
        self._k0s = BinnedSum(Bins("mass_k0s", np.linspace(0.44, 0.56, 41)))
        self._lambda = BinnedSum(Bins("mass_lambda", np.linspace(1.09, 1.15, 31)))

    def add(self, fits: Columns, tesla: float) -> None:
        if self._tracks >= MAX_TRACKS:
            return
        with suppress(
            GyrotrackError
        ):  # an event with no beam near the axis still gets the rest of its report
            vertices = find_secondary_vertices(fits, tesla)
            self.events += 1
            self._tracks += len(fits["pt"])
            for name, masses in (("k0s", self._k0s), ("lambda", self._lambda), ("antilambda", self._lambda)):
                sharp = (vertices["is_best"] > 0) & (vertices[f"mass_{name}_error"] < MAX_MASS_ERROR_GEV)
                masses.add({masses.bins.column: vertices[f"mass_{name}"]}, sharp, sharp)

    def histograms(self) -> dict[str, Histogram]:
        return {
            masses.bins.column.replace("_", "-"): Histogram(
                masses.bins, {"vertices": BinValues.counted(masses.entries)}
            )
            for masses in (self._k0s, self._lambda)
            if masses.entries.sum() >= MIN_VERTICES
        }
