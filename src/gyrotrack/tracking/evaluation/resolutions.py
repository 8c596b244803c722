"""How far the fitted parameters are from the true ones."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from gyrotrack.core.angles import wrap_angle
from gyrotrack.core.events import rows_of
from gyrotrack.io.table.reading import Columns
from gyrotrack.tracking.evaluation.binning import P, filled_bins
from gyrotrack.tracking.evaluation.histograms import PT, Bins, BinValues, Histogram
from gyrotrack.tracking.evaluation.kinematics import kinematics
from gyrotrack.tracking.evaluation.matches import Matches
from gyrotrack.tracking.fit.perigee import perigee_of, polar_angle

TrueParameters = Callable[[Columns], Columns]  # of particles, or NaN

CORE = (15.866, 84.134)  # the percentiles at ±1σ of a Gaussian
MEDIAN_ERROR = 1.253  # a Gaussian's median has this many times the error of its mean
PROMPT_MM = 1.0  # further out, the true perigee depends on a field that the particle never saw
MAX_TRACKS = 300_000  # they give the width in a typical bin to 1%
MIN_TRACKS = 30  # in a bin; with fewer, its width is mostly noise
MOMENTA = ("pt", "p")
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
    return _residuals(fits, matches, particles, partial(perigee_of, tesla=tesla))


def prompt_perigees(particles: Columns, tesla: float) -> Columns:
    """NaN for those that start far from the beam."""
    is_prompt = np.hypot(particles["vx"], particles["vy"]) < PROMPT_MM
    return {name: np.where(is_prompt, true, np.nan) for name, true in perigee_of(particles, tesla).items()}


def _residuals(
    fits: Columns, matches: Matches, particles: Columns, true_parameters: TrueParameters
) -> Columns:
    majority, matched = matches.of_tracks(fits["track_id"])
    row = rows_of(majority, particles["particle_id"])
    charged = np.append(particles["q"], 0)[row] != 0
    at_perigee = "d0" in fits
    kept = matched & charged & np.isfinite(fits["d0" if at_perigee else "chi2"])
    own = {name: column[row[kept]] for name, column in particles.items()}
    true = true_parameters(own)
    table = kinematics(own)
    if at_perigee:
        fits = fits | {"theta": polar_angle(fits["eta"])}
        # About the detector's own axis.
        table |= {"pt": table["p"] * np.sin(true["theta"]), "eta": -np.log(np.tan(true["theta"] / 2))}
    else:
        table["slope"] = np.hypot(*(values for name, values in true.items() if name.startswith("t")))
    for name, values in true.items():
        error = fits[name][kept] - values
        table[f"error_{name}"] = wrap_angle(error) if name == "phi" else error
        table[f"pull_{name}"] = table[f"error_{name}"] / np.sqrt(fits[f"cov_{name}_{name}"][kept])
    if "qop" in true:
        momentum = "pt" if at_perigee else "p"
        table[f"error_{momentum}"] = fits[momentum][kept] / table[momentum] - 1
        table["right_charge"] = fits["charge"][kept] * own["q"] > 0
    return table | {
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
        self,
        fits: Columns,
        matches: Matches,
        counted: np.ndarray,
        particles: Columns,
        true_parameters: TrueParameters,
    ) -> None:
        """`counted` says which of the `matches`' particles to take."""
        if self.tracks >= MAX_TRACKS:
            return
        table = _residuals(fits, matches, particles, true_parameters)
        is_prompt = np.isfinite([each for name, each in table.items() if name.startswith("pull_")]).any(0)
        kept = np.isin(table.pop("particle_id"), matches.particle_id[counted]) & is_prompt
        self.events.append({name: column[kept].astype(np.float32) for name, column in table.items()})
        self.tracks += int(kept.sum())

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([event[name] for event in self.events])

    def _measured(self, kind: str) -> list[str]:
        """The parameters that have some `error` or `pull`."""
        names = [name for name in self.events[0] if name.startswith(f"{kind}_")]
        return [name.partition("_")[2] for name in names if np.isfinite(self.column(name)).any()]

    def right_charge(self) -> float | None:
        """Among the tracks that have one."""
        if "qop" not in self._measured("pull"):
            return None
        return float(self.column("right_charge")[np.isfinite(self.column("pull_qop"))].mean())

    def pull_figures(self, parameter: str) -> tuple[int, float, float]:
        """How many there are, their median and their core width."""
        pulls = self.column(f"pull_{parameter}")
        pulls = pulls[np.isfinite(pulls)]
        return len(pulls), float(np.median(pulls)), core_width(pulls)

    def _views(self) -> dict[str, tuple[np.ndarray, Bins, Mapping[str, np.ndarray]]]:
        """What to plot against: its values, its bins, and the groups of tracks that are drawn apart."""
        if "slope" in self.events[0]:
            p, slope = self.column("p"), self.column("slope")
            views = {"p": (p, P), "slope": (slope, filled_bins("slope", slope, 20))}
            if filled_bins("p", p, 1) is None:  # a beam of one energy
                del views["p"]
            everything = {"tracks": np.ones(len(p), bool)}
            return {name: (values, bins, everything) for name, (values, bins) in views.items() if bins}
        eta = np.abs(self.column("eta"))
        pt = self.column("pt")
        by_eta = {"|η| < 1": eta < 1, "1 to 2.5": (eta >= 1) & (eta < 2.5), "over 2.5": eta >= 2.5}
        by_pt = {"pT < 1 GeV": pt < 1, "1 to 3 GeV": (pt >= 1) & (pt < 3), "over 3 GeV": pt >= 3}
        return {"pt": (pt, PT, by_eta), "eta": (eta, ABS_ETA, by_pt)}

    def histograms(self) -> dict[str, Histogram]:
        """Resolutions, biases and pulls, in mm, rad, and for momenta as a share."""
        if self.tracks < MIN_TRACKS:
            return {}
        pulls = {name: self.column(f"pull_{name}") for name in self._measured("pull")}
        resolved = [name for name in self._measured("error") if name != "qop"]
        histograms = {}
        for place, (along, (values, bins, groups)) in enumerate(self._views().items()):
            for name in sorted(resolved, key=lambda name: name not in MOMENTA):
                errors = self.column(f"error_{name}")
                series = {group: np.where(rows, errors, np.nan) for group, rows in groups.items()}
                widths, medians = _widths_and_medians(series, values, bins)
                histograms[f"resolution-{name}-by-{along}"] = widths
                if place == 0 or name in MOMENTA:
                    histograms[f"bias-{name}-by-{along}"] = medians
            histograms[f"width-of-pulls-by-{along}"] = _widths_and_medians(pulls, values, bins)[0]
        for name, values in pulls.items():
            entries, _ = np.histogram(values, PULL.edges)
            histograms[f"pull-{name}"] = Histogram(PULL, {"tracks": BinValues.counted(entries)})
        return histograms


def _widths_and_medians(
    series: Mapping[str, np.ndarray], values: np.ndarray, bins: Bins
) -> tuple[Histogram, Histogram]:
    """Of each series' finite numbers, in each bin of `values`."""
    which = np.digitize(values, bins.edges) - 1
    widths, medians = {}, {}
    for name, errors in series.items():
        rows = np.isfinite(errors)
        parts = [errors[rows & (which == i)] for i in range(len(bins.edges) - 1)]
        entries = np.array([len(part) for part in parts])
        width = np.array([core_width(part) if len(part) >= MIN_TRACKS else np.nan for part in parts])
        median = np.array([np.median(part) if len(part) >= MIN_TRACKS else np.nan for part in parts])
        error = width / np.sqrt(entries.clip(min=1))  # true to 4% for a Gaussian
        widths[name] = BinValues(entries, width, error, error)
        medians[name] = BinValues(entries, median, MEDIAN_ERROR * error, MEDIAN_ERROR * error)
    return Histogram(bins, widths), Histogram(bins, medians)
