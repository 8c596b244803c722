"""Shower energies and particle flow, beside the usual rules. Those are tuned and calibrated on other events."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from gyrotrack import Clusterer
from gyrotrack.applications import calorimeter, particle_flow
from gyrotrack.applications.catalogue import best_on_grid
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.training.targets import matches
from gyrotrack.core.events import NOISE

RESAMPLES = 1000

_Finder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # labels from 0, and each cluster's energy


def core_width(ratios: np.ndarray) -> np.ndarray:
    """Half of the central 68.3% along the last axis, over the median."""
    low, median, high = np.quantile(ratios, [0.1585, 0.5, 0.8415], axis=-1)
    return (high - low) / 2 / median


def relative_deviation(ratios: np.ndarray) -> np.ndarray:
    return ratios.std(-1) / ratios.mean(-1)


def summed(cells: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = np.unique(np.r_[NOISE, labels], return_inverse=True)[1][1:] + NOISE
    return labels, np.bincount(labels - NOISE, cells[:, 3])[1:]


def shower_rows(
    model: Clusterer,
    baselines: dict[str, Callable[[np.ndarray], np.ndarray]],
    clouds: Sequence[LabelledCloud],
) -> Iterator[list[str]]:
    """Photons and hadrons are measured apart, so the sums lose nothing by their different responses."""
    described = {id(cloud.values): model.describe(cloud.values, force=True) for cloud in clouds}
    finders: dict[str, _Finder] = {
        "`--target shower_gev`": lambda cells: (
            described[id(cells)].labels,
            described[id(cells)].clusters["shower_gev"],
        ),
        "Sums over the same clusters": lambda cells: summed(cells, described[id(cells)].labels),
    }
    for name, baseline in baselines.items():
        finders[f"Sums over the baseline {name}"] = partial(
            lambda own, cells: summed(cells, own(cells)), baseline
        )
    showers = sum(cloud.clusters for cloud in clouds)
    for name, finder in finders.items():
        ratios = []
        is_hadron = []
        for cloud in clouds:
            labels, energy = finder(cloud.values)
            found, true = matches(cloud, np.where(labels == NOISE, len(energy), labels), len(energy) + 1)
            rows = np.array([np.argmax(cloud.label == each) for each in true], int)
            ratios += list(energy[found] / cloud.targets["shower_gev"][rows])
            is_hadron += list(cloud.targets["is_hadron"][rows])
        widths = (core_width(np.array(ratios)[np.array(is_hadron) == kind]) for kind in (0, 1))
        yield [name, f"{len(ratios) / showers:.3f}", *(f"{width:.3f}" for width in widths)]


def jet_energy(momenta: dict[str, np.ndarray]) -> float:
    px, py, pz = (momenta[f"p{axis}_gev"] for axis in "xyz")
    return float(np.copysign(np.sqrt(px**2 + py**2 + pz**2), pz).sum())


def rule_based_ratios(clouds: Sequence[LabelledCloud]) -> Callable[..., np.ndarray]:
    """From the parameters of `ENERGY_GRID` to each jet's measured over its true energy."""
    truth = np.array([jet_energy(cloud.targets) for cloud in clouds])
    count = len(calorimeter.GRID)

    @cache
    def clusters(*clue: float) -> list[np.ndarray]:
        return [particle_flow.cell_clusters(cloud.values, *clue) for cloud in clouds]

    def ratios(*parameters: float) -> np.ndarray:
        pairs = zip(clouds, clusters(*parameters[:count]), strict=True)
        return (
            np.array([particle_flow.rule_based(c.values, own, *parameters[count:])[1] for c, own in pairs])
            / truth
        )

    return ratios


def flow_rows(
    model: Clusterer, tuning: Sequence[LabelledCloud], clouds: Sequence[LabelledCloud]
) -> Iterator[list[str]]:
    """The rules are tuned for the least mean deviation from the median, which minds both the core and the tails."""
    on_tuning = rule_based_ratios(tuning)

    def score(*parameters: float) -> float:
        ratios = on_tuning(*parameters)
        return -float(np.abs(ratios / np.median(ratios) - 1).mean())

    best = best_on_grid(score, particle_flow.ENERGY_GRID)
    truth = np.array([jet_energy(cloud.targets) for cloud in clouds])
    ours = (
        np.array([jet_energy(model.describe(cloud.values, force=True).clusters) for cloud in clouds]) / truth
    )
    rules = rule_based_ratios(clouds)(*best.values())
    cells = np.array([np.nansum(cloud.values[:, 3]) for cloud in clouds]) / truth
    measures = (core_width, relative_deviation)
    for name, ratios in {"gyrotrack": ours, "Rules": rules, "The calorimeter alone": cells}.items():
        yield [name, f"{np.median(ratios):.3f}", *(f"{measure(ratios):.4f}" for measure in measures)]
    draws = np.random.default_rng(0).integers(len(clouds), size=(RESAMPLES, len(clouds)))
    gains = ((1 - m(ours) / m(rules), np.std(m(ours[draws]) / m(rules[draws]))) for m in measures)
    yield ["Better than the rules by", "", *(f"{gain:.0%} ± {error:.0%}" for gain, error in gains)]
    print("The rules' parameters:", best)
