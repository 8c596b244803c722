"""Which clouds a clusterer refuses. `docs/clusters-benchmarks.md` has the method.

python -m benchmarks.clusters_guard MODEL DATA...              # prints the table
python -m benchmarks.clusters_guard MODEL DATA... --describe   # fits MODEL's guard to DATA, in place
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from benchmarks.measure import print_table
from gyrotrack import Clusterer, GyrotrackError
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.clustering.settings import JOB
from gyrotrack.clustering.training.batches import in_canonical_order
from gyrotrack.clustering.training.guard import fit_guard, some_clusters
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import CARD, FORMAT_VERSION, model_folder
from gyrotrack.io.clouds import Layout

DESCRIBED_EDGES = 6_000_000  # on which the confidence is measured
OVERLAID = 6


def describe(name: str, clouds: Sequence[LabelledCloud]) -> None:
    """Only the card is written, so the weights stay as they are to the byte."""
    model = Clusterer.load(name, "cpu")
    card = model.card
    scaled = [cloud._replace(values=card.scaling.apply(cloud.values)) for cloud in clouds]
    scaled = [in_canonical_order(card.settings.inputs, cloud) for cloud in scaled]
    guard = fit_guard(ClustererParts(card, model.maker, model.network), scaled, scaled, DESCRIBED_EDGES)
    file = model_folder(name, JOB) / CARD
    stored = json.loads(file.read_text())
    stored["format_version"] = FORMAT_VERSION
    stored["model"]["guard"] = guard
    file.write_bytes(msgspec.json.format(msgspec.json.encode(stored)) + b"\n")


def overlay(clouds: Sequence[LabelledCloud]) -> LabelledCloud:
    firsts = np.cumsum([0, *(cloud.clusters for cloud in clouds)])
    renumbered = [
        cloud._replace(label=np.where(cloud.label == NOISE, NOISE, cloud.label + first))
        for cloud, first in zip(clouds, firsts, strict=False)
    ]
    return LabelledCloud(*map(np.concatenate, zip(*(cloud[:3] for cloud in renumbered), strict=True)))


def mistakes(model: Clusterer) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    roles = model.card.settings.inputs
    is_coordinate = np.isin(roles.columns, roles.coordinates)
    shift = np.eye(len(roles.columns))[0] * model.card.scaling.unit[0]
    made = {
        "coordinates ÷ 10": lambda values: values * np.where(is_coordinate, 0.1, 1),
        "coordinates ÷ 2": lambda values: values * np.where(is_coordinate, 0.5, 1),
        "coordinates × 2": lambda values: values * np.where(is_coordinate, 2, 1),
        "coordinates × 10": lambda values: values * np.where(is_coordinate, 10, 1),
        "columns in reverse": lambda values: values[:, ::-1],
        "origin off by 0.01 rms": lambda values: values + 0.01 * shift,
        "origin off by 0.02 rms": lambda values: values + 0.02 * shift,
        "origin off by 0.05 rms": lambda values: values + 0.05 * shift,
        "origin off by 0.1 rms": lambda values: values + 0.1 * shift,
        "origin off by 5 rms": lambda values: values + 5 * shift,
    }
    if not is_coordinate.all():
        made["other columns ÷ 1000"] = lambda values: values * np.where(is_coordinate, 1, 1e-3)
    return made


def row(name: str, model: Clusterer, clouds: Sequence[LabelledCloud]) -> list[str]:
    """How many of `clouds` are refused, and the mean score if all are answered."""
    refused = 0
    scores = []
    for cloud in clouds:
        try:
            labels = model.find(cloud.values)
        except GyrotrackError:
            refused += 1
            labels = model.find(cloud.values, force=True)
        scores.append(cloud.tally(labels).score)
    return [name, f"{refused} of {len(clouds)}", f"{np.mean(scores):.2f}"]


def rows(model: Clusterer, clouds: Sequence[LabelledCloud], mistaken: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    yield row("ordinary", model, clouds)
    yield row("some of each one's clusters", model, [some_clusters(cloud, rng) for cloud in clouds])
    if not mistaken:
        return
    few = clouds[:mistaken]
    yield row("the first few", model, few)
    for name, change in mistakes(model).items():
        yield row(name, model, [cloud._replace(values=change(cloud.values)) for cloud in few])
    groups = [few[start : start + OVERLAID] for start in range(0, len(few) - OVERLAID + 1, OVERLAID)]
    yield row(f"{OVERLAID} events in one", model, list(map(overlay, groups)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", nargs="+", help="labelled clouds")
    parser.add_argument("--describe", action="store_true")
    parser.add_argument("--mistaken", type=int, default=60, help="how many clouds get each mistake")
    options = parser.parse_args()
    model = Clusterer.load(options.model, "cpu")
    clouds = [cloud for cloud in read_examples(options.data, model.columns, Layout()) if cloud.clusters]
    clouds = [clouds[index] for index in np.random.default_rng(0).permutation(len(clouds))]
    if options.describe:
        describe(options.model, clouds)
    else:
        print_table(("Clouds", "Refused", "Score if forced"), rows(model, clouds, options.mistaken))


if __name__ == "__main__":
    main()
