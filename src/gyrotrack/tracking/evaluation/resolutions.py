"""How far the fitted parameters are from the true ones."""

from collections.abc import Mapping

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.histograms import PT, Bins, BinValues, Histogram
from gyrotrack.tracking.evaluation.kinematics import kinematics
from gyrotrack.tracking.evaluation.matches import Matches
from gyrotrack.tracking.fit.perigee import PARAMETERS, perigee_of, polar_angle

CORE = (15.866, 84.134)  # the percentiles at ±1σ of a Gaussian
MEDIAN_ERROR = 1.253  # a Gaussian's median has this many times the error of its mean
PROMPT_MM = 1.0  # further out, the true perigee depends on a field that the particle never saw
MAX_TRACKS = 300_000  # they give the width in a typical bin to 1%
MIN_TRACKS = 30  # in a bin; with fewer, its width is mostly noise
RESOLVED = ("pt", "d0", "z0", "phi", "theta")
ABS_ETA = Bins("abs_eta", np.linspace(0, 4, 17))
PULL = Bins("pull", np.linspace(-5, 5, 51))


def residuals(fits: Columns, matches: Matches, particles: Columns, tesla: float) -> Columns:
    """Compare each fitted track that matches a charged particle with that particle.

    Parameters
    ----------
    fits
        From `Tracker.fit`.
    matches
        From `match_tracks`, for the same labels.
    particles
        Columns `particle_id`, `vx`, `vy`, `vz` in mm, `px`, `py`, `pz` in GeV, and `q`.
    tesla
        The field along z, in which the particles are followed to their perigees.

    Returns
    -------
    The particle's `kinematics`, `particle_id` and labelled `hits`; `error_<name>` (fitted minus true) and
    `pull_<name>` for d0, z0, phi, theta and qop; `error_pt`, relative to the true pT; and `right_charge`.

    Example
    -------
    >>> table = residuals(fits, match_tracks(labels, particle_id), particles, 2.0)  # doctest: +SKIP
    """
    majority, matched = matches.of_tracks(fits["track_id"])
    row = rows_of(majority, particles["particle_id"])
    charged = np.append(particles["q"], 0)[row] != 0
    kept = matched & charged & np.isfinite(fits["qop"])
    own = {name: column[row[kept]] for name, column in particles.items()}
    true = perigee_of(own, tesla)
    fits = fits | {"theta": polar_angle(fits["eta"])}
    table = kinematics(own)
    for name in PARAMETERS:
        error = fits[name][kept] - true[name]
        table[f"error_{name}"] = wrap_angle(error) if name == "phi" else error
        table[f"pull_{name}"] = table[f"error_{name}"] / np.sqrt(fits[f"cov_{name}_{name}"][kept])
    return table | {
        "error_pt": fits["pt"][kept] / table["pt"] - 1,
        "right_charge": fits["charge"][kept] * own["q"] > 0,
        "particle_id": majority[kept],
        "hits": matches.hits[rows_of(majority[kept], matches.particle_id)],
    }


def core_width(values: np.ndarray) -> float:
    """Half of the central interval that holds 68.3% of the values: σ for a Gaussian, whatever the far tails.

    Parameters
    ----------
    values
        (n,) residuals or pulls.

    Returns
    -------
    The width, or NaN if there are no values.

    Example
    -------
    >>> core_width(np.random.default_rng(0).normal(size=1000))
    """
    if not len(values):
        return float("nan")
    low, high = np.percentile(values, CORE)
    return float(high - low) / 2


class ResidualSample:
    """The `residuals` of prompt particles, from as many events as it takes to have `MAX_TRACKS`."""

    def __init__(self) -> None:
        self.events: list[Columns] = []
        self.tracks = 0

    def add(
        self, fits: Columns, matches: Matches, counted: np.ndarray, particles: Columns, tesla: float
    ) -> None:
        """`counted` says which of the `matches`' particles to take."""
        if self.tracks >= MAX_TRACKS:
            return
        table = residuals(fits, matches, particles, tesla)
        kept = np.isin(table.pop("particle_id"), matches.particle_id[counted]) & (table["radius"] < PROMPT_MM)
        self.events.append({name: column[kept].astype(np.float32) for name, column in table.items()})
        self.tracks += int(kept.sum())

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([event[name] for event in self.events])

    def right_charge(self) -> float:
        return float(self.column("right_charge").mean())

    def pull_figures(self, parameter: str) -> tuple[float, float]:
        """The median and the core width."""
        pulls = self.column(f"pull_{parameter}")
        return float(np.median(pulls)), core_width(pulls)

    def histograms(self) -> dict[str, Histogram]:
        """Resolutions, biases and pulls, in mm, rad, and for pT as a share."""
        if self.tracks < MIN_TRACKS:
            return {}
        eta = np.abs(self.column("eta"))
        pt = self.column("pt")
        by_eta = {"|η| < 1": eta < 1, "1 to 2.5": (eta >= 1) & (eta < 2.5), "over 2.5": eta >= 2.5}
        by_pt = {"pT < 1 GeV": pt < 1, "1 to 3 GeV": (pt >= 1) & (pt < 3), "over 3 GeV": pt >= 3}
        histograms = {}
        for along, values, bins, groups in (("pt", pt, PT, by_eta), ("eta", eta, ABS_ETA, by_pt)):
            for name in RESOLVED:
                widths, medians = _widths_and_medians(self.column(f"error_{name}"), values, bins, groups)
                histograms[f"resolution-{name}-by-{along}"] = widths
                if name == "pt":
                    histograms[f"bias-{name}-by-{along}"] = medians
        for name in PARAMETERS:
            entries, _ = np.histogram(self.column(f"pull_{name}"), PULL.edges)
            histograms[f"pull-{name}"] = Histogram(PULL, {"tracks": BinValues.counted(entries)})
        return histograms


def _widths_and_medians(
    errors: np.ndarray, values: np.ndarray, bins: Bins, groups: Mapping[str, np.ndarray]
) -> tuple[Histogram, Histogram]:
    """Of the `errors` in each bin of `values`, for each group of rows."""
    which = np.digitize(values, bins.edges) - 1
    widths, medians = {}, {}
    for name, rows in groups.items():
        parts = [errors[rows & (which == i)] for i in range(len(bins.edges) - 1)]
        entries = np.array([len(part) for part in parts])
        width = np.array([core_width(part) if len(part) >= MIN_TRACKS else np.nan for part in parts])
        median = np.array([np.median(part) if len(part) >= MIN_TRACKS else np.nan for part in parts])
        error = width / np.sqrt(entries.clip(min=1))  # true to 4% for a Gaussian
        widths[name] = BinValues(entries, width, error, error)
        medians[name] = BinValues(entries, median, MEDIAN_ERROR * error, MEDIAN_ERROR * error)
    return Histogram(bins, widths), Histogram(bins, medians)
