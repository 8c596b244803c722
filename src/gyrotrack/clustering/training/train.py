"""From labelled clouds to a model: three disjoint splits, the starting graph, and then the networks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from gyrotrack.clustering.describing.anomalies import UsualClouds
from gyrotrack.clustering.describing.found import FoundCloud
from gyrotrack.clustering.describing.targets import ClusterTarget
from gyrotrack.clustering.graph.graphs import GraphMaker
from gyrotrack.clustering.graph.inputs import ColumnScaling, distinct_rows
from gyrotrack.clustering.labelled import LabelledCloud, cluster_sizes, first_clouds
from gyrotrack.clustering.model import ClustererCard, ClustererParts
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.batches import CloudBatch, CloudSplit, gather
from gyrotrack.clustering.training.choices import resolved
from gyrotrack.clustering.training.fine_tuning import graph_still_holds
from gyrotrack.clustering.training.guard import fit_guard
from gyrotrack.clustering.training.imitation import imitate
from gyrotrack.clustering.training.merging import fit_merger
from gyrotrack.clustering.training.sieve.fit import fit_sieve
from gyrotrack.clustering.training.symmetries import with_symmetries
from gyrotrack.clustering.training.targets import choose_targets, with_targets
from gyrotrack.clustering.training.trainer import ClustererTrainer, run_trainers
from gyrotrack.clustering.training.two_point import fit_two_point
from gyrotrack.clustering.training.validation import refuse_useless, tune_cuts, validate
from gyrotrack.clustering.training.voxels import fit_voxels, measure
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.training.loop import seeded

MIN_CLOUDS = 3  # one for each split
SAMPLE_POINTS = 80_000  # measure a graph's efficiency to about 0.002
SCALING_POINTS = 2_000_000  # more would only take memory
GUARD_VALIDATIONS = 4  # measuring the confidence for the guard costs as much as this many validations
ORDINARY_POINTS = 100_000  # against which anomalies are measured; finding their clusters takes some seconds
DENSITY_SHARE = 0.2  # of the graph's split, kept from its fit to choose its density on


class CloudSplits(NamedTuple):
    """The networks never train on clouds that the graph was fitted to, whose edges it knows by heart.

    A sieve is too small for that, so it learns from the networks' clouds, and the graph has none of its own.
    """

    graph: CloudSplit
    networks: CloudSplit
    validation: CloudSplit


class PreparedTask(NamedTuple):
    """Scaled clouds, whole and split, with settings that leave nothing open, and their starting graph."""

    all_clouds: CloudSplit
    splits: CloudSplits
    scaling: ColumnScaling
    maker: GraphMaker
    targets: tuple[ClusterTarget, ...]


def train(
    clouds: Sequence[LabelledCloud],
    settings: ClustererSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
    force: bool = False,
    progress: Progress = SILENT,
    parents: Sequence[ClustererParts] = (),
) -> ClustererParts:
    """A run that finds its `checkpoint` fits the same starting graph again, and carries on with the networks.

    A useless model is an error, unless `force` is set. To fine-tune, `settings` and `parents` must be those of
    `starting_point`. The first parent's network is changed in place.
    """
    with seeded(seed):
        parent = parents[0] if parents else None
        trained = parent.network if parent else None
        trunk = None
        if parent and parent.card.settings.inputs != settings.inputs:
            progress.say(
                "the columns are not those of the model to start from, so its input layers are made anew"
            )
            trunk = parent.network
            parent = trained = None
        task = prepare(clouds, settings, seed, progress, parent)
        trainer, edges = new_trainer(task.maker, task.splits, seed, device, progress, trained, trunk)
        if trunk:
            imitate(
                trainer.network.gnn, task.scaling, task.maker, task.splits.networks, parents, seed, progress
            )
        best_step = run_trainers([trainer], checkpoint, progress)
        model = tuned_model(trainer, task.splits, task.scaling, edges, best_step, force)
        return completed(model, task, seed, progress)


def prepare(
    clouds: Sequence[LabelledCloud],
    settings: ClustererSettings,
    seed: int,
    progress: Progress = SILENT,
    parent: ClustererParts | None = None,
) -> PreparedTask:
    """All that comes before the networks."""
    clouds = [cloud for cloud in clouds if cloud.weight.any() and cluster_sizes(cloud.label).max() > 1]
    if len(clouds) < MIN_CLOUDS:
        raise GyrotrackError(
            f"{len(clouds)} clouds have weight and a cluster of two points; training needs {MIN_CLOUDS} or more"
        )
    clouds = [clouds[index] for index in np.random.default_rng(seed).permutation(len(clouds))]
    if settings.training.find_symmetries and not (
        parent or settings.inputs.rotation or settings.inputs.mirrors
    ):
        roles = with_symmetries(settings.inputs, clouds)
        settings = replace(settings, inputs=roles)
        progress.say(
            f"symmetries: rotation {','.join(roles.rotation) or 'none'}; mirrors {','.join(roles.mirrors) or 'none'}"
        )
    scaling = parent.card.scaling if parent else _learn_scaling(settings, clouds)
    clouds = [cloud._replace(values=scaling.apply(cloud.values)) for cloud in clouds]
    settings = resolved(settings, clouds)
    targets = choose_targets(settings.targets, clouds)
    all_clouds = CloudSplit(clouds, settings)

    maker = None
    if parent and graph_still_holds(parent, _enough_to_measure(all_clouds)):
        maker = parent.maker
    graph = settings.graph
    needs_own_clouds = maker is None and not graph.sieve and (graph.estimator == "voxels" or graph.neural)
    splits = _split(clouds, settings, needs_own_clouds)
    for_graph = splits.networks if graph.sieve and maker is None else splits.graph
    sizes = [len(split.clouds) for split in (for_graph, splits.networks, splits.validation)]
    progress.say("{} clouds for the graph, {} for the networks, {} held out".format(*sizes))
    return PreparedTask(all_clouds, splits, scaling, maker or fit_graph(for_graph, seed, progress), targets)


def completed(
    model: ClustererParts, task: PreparedTask, seed: int, progress: Progress, reference: bool = True
) -> ClustererParts:
    """With all that comes after the networks: the targets, a `reference` for anomalies, and the guard."""
    all_clouds, splits, _, maker, targets = task
    settings = all_clouds.settings
    # Clouds that the networks have not learnt from come first.
    rest = [*splits.graph.clouds, *splits.networks.clouds]
    if targets:
        training = _as_found(CloudSplit(rest, settings))
        model = with_targets(model, targets, training, _as_found(splits.validation), seed, progress)
    if not settings.training.guard:
        return model
    if reference:
        ordinary = _as_found(CloudSplit([*splits.validation.clouds, *rest], settings))
        graphs = (maker(distinct_rows(settings.inputs, cloud.values)[0]) for cloud in ordinary)
        found = (FoundCloud.of(model.network, graph, model.card.settings) for graph in graphs)
        model = model._replace(usual=UsualClouds.learn(settings.inputs, found, ORDINARY_POINTS))
    edges = GUARD_VALIDATIONS * settings.training.validation_edges
    guard = fit_guard(model, list(all_clouds.sample()), list(splits.validation.sample()), edges)
    return model._replace(card=replace(model.card, guard=guard))


def _as_found(split: CloudSplit) -> Iterable[LabelledCloud]:
    """Its clouds as `find` will meet them: thinned if training thins them, but never mirrored."""
    unmirrored = replace(split.settings, inputs=replace(split.settings.inputs, mirrors=()))
    return CloudSplit(split.clouds, unmirrored).sample()


def _learn_scaling(settings: ClustererSettings, clouds: Sequence[LabelledCloud]) -> ColumnScaling:
    stride = 1 + sum(len(cloud.label) for cloud in clouds) // SCALING_POINTS
    sample = np.concatenate([cloud.values[::stride] for cloud in clouds], dtype=float)
    return ColumnScaling.learn(settings.inputs, sample)


def _split(
    clouds: Sequence[LabelledCloud], settings: ClustererSettings, has_graph_split: bool
) -> CloudSplits:
    """Each split that is needed gets at least one cloud."""
    shares = settings.training
    for_validation = int(np.clip(round(shares.validation_share * len(clouds)), 1, len(clouds) - 2))
    validation = clouds[:for_validation]
    rest = clouds[for_validation:]
    for_graph = 0
    if has_graph_split:
        for_graph = int(np.clip(round(shares.graph_share * len(clouds)), 1, len(rest) - 1))
    return CloudSplits(
        graph=CloudSplit(rest[:for_graph], settings),
        networks=CloudSplit(rest[for_graph:], settings),
        validation=CloudSplit(validation, settings),
    )


def _enough_to_measure(split: CloudSplit) -> list[LabelledCloud]:
    return first_clouds(split.sample(), SAMPLE_POINTS)


def fit_graph(split: CloudSplit, seed: int, progress: Progress = SILENT) -> GraphMaker:
    """The voxels, and the two-point network or the sieve, as far as the settings ask for them."""
    settings = split.settings
    for_density = max(int(DENSITY_SHARE * len(split.clouds)), 1)
    fitted = CloudSplit(split.clouds[for_density:] or split.clouds, settings)
    held_out = CloudSplit(split.clouds[:for_density], settings)
    maker = GraphMaker(settings.inputs, settings.graph)
    if settings.graph.estimator == "voxels":
        maker = fit_voxels(settings, fitted.clouds, _enough_to_measure(held_out), seed, progress)
    if settings.graph.neural:
        maker = fit_two_point(maker, fitted.sample(), _enough_to_measure(held_out), seed, progress)
    if settings.graph.sieve:
        maker = fit_sieve(maker, list(split.sample()), seed, progress)
    return maker


def new_trainer(
    maker: GraphMaker,
    splits: CloudSplits,
    seed: int,
    device: torch.device,
    progress: Progress,
    trained: HyperTrack | None = None,
    trunk: HyperTrack | None = None,
) -> tuple[ClustererTrainer, dict[str, float]]:
    """With the starting graph's figures. New networks may use the shared layers of a `trunk`."""
    settings = splits.networks.settings
    edges = measure(maker, _enough_to_measure(splits.validation))
    shown = (f"{name.replace('_', ' ')} {value:,.4g}" for name, value in edges.items())
    progress.say(f"starting graph: {', '.join(shown)}")
    typical = gather(splits.networks.sample(), maker, settings.training.validation_edges).graph
    if not typical.edges.numel():
        raise GyrotrackError("the starting graph has no edges; training needs more clouds or fewer cells")

    network = trained
    if network is None:
        network = HyperTrack(settings)
        network.gnn.standardise(typical)
        if trunk:
            network.share_layers_of(trunk)
    network.merger = None  # a parent's knows only the edges of its GNN as it was
    validation = _validation_batches(splits.validation, maker)
    is_trained = (
        trained is not None or maker.sieve is not None
    )  # a new GNN leaves the sieve's answer as it is
    trainer = ClustererTrainer(
        network.to(device), maker, splits.networks, validation, seed, progress, is_trained
    )
    return trainer, edges


def tuned_model(
    trainer: ClustererTrainer,
    splits: CloudSplits,
    scaling: ColumnScaling,
    edges: dict[str, float],
    best_step: int,
    force: bool,
) -> ClustererParts:
    """Of a `trainer` that has run."""
    network = trainer.network
    settings = trainer.settings
    validation = trainer.validation
    batches = list(validation.values())
    if settings.training.tune_cuts:
        if settings.graph.sieve:
            merger = fit_merger(
                network, trainer.maker, splits.networks.sample(), trainer.seed, trainer.progress
            )
            network.merger = merger.to(network.device) if merger else None
        settings = replace(settings, search=tune_cuts(network, batches, settings))
        network.merger = network.merger if settings.search.merges else None
    figures = [validate(network, batch, settings.search) for batch in batches]
    scores = {f"score{suffix}": each.score for suffix, each in zip(validation, figures, strict=True)}
    shown = (f"{name} {score:.4f}" for name, score in scores.items())
    trainer.progress.say(f"kept step {best_step}: validation {', '.join(shown)}")
    if not force:
        refuse_useless(batches, figures, edges["efficiency"])

    summary = {
        "seed": trainer.seed,
        "device": network.device.type,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "graph_clouds": len(splits.graph.clouds),
        "network_clouds": len(splits.networks.clouds),
        "validation_clouds": len(splits.validation.clouds),
        "best_step": best_step,
        "validation": scores,
        "edges": edges,
    }
    return ClustererParts(
        ClustererCard(settings, scaling, summary, trainer.curve.table()), trainer.maker, network
    )


def _validation_batches(split: CloudSplit, maker: GraphMaker) -> dict[str, CloudBatch]:
    """By what their figures' names end in: one batch, or one at each end of the reduction's pile-ups."""
    plan = split.settings.training
    if not plan.thinning:
        return {"": gather(split.sample(), maker, plan.validation_edges)}
    return {
        f" at pile-up {pileup:g}": gather(split.sample(pileup), maker, plan.validation_edges)
        for pileup in (plan.thinning.low, plan.thinning.high)
    }
