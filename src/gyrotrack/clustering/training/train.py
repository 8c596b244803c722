"""From labelled clouds to a model: three disjoint splits, the starting graph, and then the networks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.graph.inputs import Scaling
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import Card, Model
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.batches import Batch, Split, gather
from gyrotrack.clustering.training.trainer import Lesson
from gyrotrack.clustering.training.two_point import fit_two_point
from gyrotrack.clustering.training.validation import tune_cuts, validate
from gyrotrack.clustering.training.voxels import fit_voxels, measure
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.training.loop import seeded

MIN_CLOUDS = 3  # one for each split
FULL_POINTS = 400  # up to here a fully connected graph costs less than it would lose
SAMPLE_POINTS = 80_000  # measure a graph's efficiency to about 0.002
SCALING_POINTS = 2_000_000
MEMBER_ROOM = 2  # a micro-graph holds this many times the largest cluster


def train(
    clouds: Sequence[LabelledCloud],
    settings: ClustererSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> Model:
    """A run that finds its `checkpoint` fits the same starting graph again, and carries on with the networks."""
    clouds = [c for c in clouds if c.weight.any() and np.bincount(c.label[c.label != NOISE]).max() > 1]
    if len(clouds) < MIN_CLOUDS:
        raise GyrotrackError(
            f"{len(clouds)} clouds have weight and a cluster of two points; training needs {MIN_CLOUDS} or more"
        )
    clouds = [clouds[i] for i in np.random.default_rng(seed).permutation(len(clouds))]
    stride = 1 + sum(len(cloud.label) for cloud in clouds) // SCALING_POINTS
    scaling = Scaling.learn(
        settings.inputs, np.concatenate([c.values[::stride] for c in clouds], dtype=float)
    )
    clouds = [cloud._replace(values=scaling.apply(cloud.values)) for cloud in clouds]
    settings = _resolved(settings, clouds)
    plan, learns_graph = settings.training, settings.graph.estimator == "voxels" or settings.graph.neural
    held = min(max(round(plan.validation_share * len(clouds)), 1), len(clouds) - 2)
    end = held + learns_graph * min(max(round(plan.graph_share * len(clouds)), 1), len(clouds) - held - 1)
    validation, for_graph, training = (
        Split(c, settings) for c in (clouds[:held], clouds[held:end], clouds[end:])
    )
    progress.say(f"{end - held} clouds for the graph, {len(clouds) - end} for the networks, {held} held out")
    with seeded(seed):
        maker = fit_graph(for_graph, seed, progress)
        model = teach(maker, training, validation, scaling, seed, device, checkpoint, progress)
    model.card.training.update(graph_clouds=end - held)
    return model


def _resolved(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ClustererSettings:
    """With the choices made that the preset left to the data."""
    graph, search = settings.graph, settings.search
    if graph.estimator == "auto":
        small = max(len(cloud.label) for cloud in clouds) <= FULL_POINTS
        graph = replace(graph, estimator="full" if small else "voxels")
    if not search.max_members:
        largest = max(int(np.bincount(cloud.label[cloud.label != NOISE]).max()) for cloud in clouds)
        search = replace(search, max_members=MEMBER_ROOM * largest + search.pivots)
    return replace(settings, graph=graph, search=search)


def _few(split: Split) -> list[LabelledCloud]:
    taken, points = [], 0
    for cloud in split.sample():
        taken.append(cloud)
        if (points := points + len(cloud.label)) >= SAMPLE_POINTS:
            break
    return taken


def fit_graph(split: Split, seed: int, progress: Progress = SILENT) -> GraphMaker:
    """A fifth of the `split` is kept from the fit, to choose the graph's density on."""
    settings, spare = split.settings, len(split.clouds) // 5 or 1
    fitted, held = (
        Split(split.clouds[spare:] or split.clouds, settings),
        Split(split.clouds[:spare], settings),
    )
    maker = GraphMaker(settings.inputs, settings.graph)
    if settings.graph.estimator == "voxels":
        maker = fit_voxels(settings, fitted.clouds, _few(held), seed, progress)
    return (
        fit_two_point(maker, fitted.sample(), _few(held), seed, progress) if settings.graph.neural else maker
    )


def teach(
    maker: GraphMaker,
    training: Split,
    validation: Split,
    scaling: Scaling,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    progress: Progress = SILENT,
) -> Model:
    """Train the networks on `maker`'s graphs."""
    settings, edges = training.settings, measure(maker, _few(validation))
    progress.say("starting graph: " + ", ".join(f"{k.replace('_', ' ')} {v:,.4g}" for k, v in edges.items()))
    typical = gather(training.sample(), maker, settings.training.validation_edges).graph
    if not typical.edges.numel():
        raise GyrotrackError("the starting graph has no edges; training needs more clouds or fewer cells")
    network, batches = HyperTrack(settings), _validation_batches(validation, maker)
    network.gnn.standardise(typical)
    lesson = Lesson(network.to(device), maker, training, batches, seed, progress)
    lesson.run(checkpoint)
    if settings.training.tune_cuts:
        settings = replace(settings, search=tune_cuts(network, list(batches.values()), settings.search))
    scores = {
        f"score{where}": validate(network, batch, settings.search)[1] for where, batch in batches.items()
    }
    progress.say("validation " + ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
    record = {
        "seed": seed,
        "device": device.type,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "network_clouds": len(training.clouds),
        "validation_clouds": len(validation.clouds),
        "validation": scores,
        "edges": edges,
    }
    return Model(Card(settings, scaling, record, lesson.history.table()), maker, network)


def _validation_batches(split: Split, maker: GraphMaker) -> dict[str, Batch]:
    """By what their figures' names end in."""
    plan = split.settings.training
    ends = (
        {f" at pile-up {mu:g}": mu for mu in (plan.reduction.low, plan.reduction.high)}
        if plan.reduction
        else {"": 0.0}
    )
    return {where: gather(split.sample(mu), maker, plan.validation_edges) for where, mu in ends.items()}
