"""Learning clusters' properties, once the clusterer itself is trained.

The examples are the clusters that it *finds*, so estimates and errors allow for the points that it loses or mistakes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn.functional import cross_entropy

from gyrotrack.clustering.describing.found import FoundCloud, group_sums
from gyrotrack.clustering.describing.groups import GroupedPoints
from gyrotrack.clustering.describing.targets import ClusterTarget, TargetNetwork
from gyrotrack.clustering.graph.inputs import distinct_rows
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.training.hooks import KeepBest
from gyrotrack.training.loop import draw_rows, fit
from gyrotrack.training.muon import Muon

MAX_CLASSES = 64
FEW_VALUES = 12  # whole numbers with no more values than this are classes, as PDG ids are
WIDE_RANGE = (
    3  # positive values whose deciles span this factor are learnt as logarithms, with relative errors
)
TRAINING_POINTS = 1_000_000  # about 300 MB of features
VALIDATION_POINTS = 100_000
BATCH_POINTS = 2000
FEWEST_STEPS = 0.2  # of `target_steps`; a step takes whole clouds, so large ones get fewer steps
LEAST_MISS = 1e-3  # in a sum's unit; one that is known exactly must not draw all the learning to itself
VALIDATIONS = 10
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
ONE_SIGMA = 0.683
RESERVED = ("event_id", "cluster_id", "points", "probability", "anomaly")


def choose_targets(kinds: Mapping[str, str], clouds: Sequence[LabelledCloud]) -> tuple[ClusterTarget, ...]:
    """What each target is. This refuses a bad one before anything is trained."""
    targets = tuple(_target(name, kind, clouds) for name, kind in kinds.items())
    columns = [*RESERVED, *(column for target in targets for column in target.columns)]
    if twice := [column for column in columns if columns.count(column) > 1]:
        raise GyrotrackError(f"the targets would give the table of clusters a second column {twice[0]}")
    return targets


def _target(name: str, kind: str, clouds: Sequence[LabelledCloud]) -> ClusterTarget:
    values = np.concatenate(
        [cloud.targets[name] if kind == "sum" else _of_clusters(cloud, name) for cloud in clouds]
    )
    values = values[_is_given(values)]
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise GyrotrackError(f"the target {name} has {len(distinct)} values, so there is nothing to learn")
    is_text = values.dtype.kind == "U"
    is_few = is_text or (len(distinct) <= FEW_VALUES and np.array_equal(distinct, distinct.round()))
    if kind == "class" or (kind == "auto" and is_few):
        if len(distinct) > MAX_CLASSES:
            raise GyrotrackError(
                f"the target {name} has {len(distinct):,} classes; the limit is {MAX_CLASSES}"
            )
        return ClusterTarget(name, "class", tuple(_class_names(distinct).tolist()))
    if is_text:
        raise GyrotrackError(f"the target {name} holds text, such as {distinct[-1]}, so it can be no {kind}")
    if kind == "sum":
        return ClusterTarget(name, "sum", unit=float(np.sqrt(np.square(values).mean())))
    low, high = np.quantile(values, [0.1, 0.9])
    is_logarithmic = bool(distinct[0] > 0 and high > WIDE_RANGE * low)
    values = np.log(values) if is_logarithmic else values
    return ClusterTarget(name, "number", (), float(values.mean()), float(values.std()), is_logarithmic)


def _is_given(values: np.ndarray) -> np.ndarray:
    return values != "" if values.dtype.kind == "U" else np.isfinite(values)


def _class_names(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "U" else np.char.mod("%.15g", values)


def _of_clusters(cloud: LabelledCloud, name: str) -> np.ndarray:
    """(clusters,) the value that each true cluster's points agree on. Some or all of them may lack it."""
    values = cloud.targets[name]
    rows = np.flatnonzero((cloud.label != NOISE) & _is_given(values))
    own = np.full(cloud.clusters, "" if values.dtype.kind == "U" else np.nan, values.dtype)
    own[cloud.label[rows]] = values[rows]
    if np.any(own[cloud.label[rows]] != values[rows]):
        raise GyrotrackError(
            f"the target {name} differs between the points of one true cluster; to learn its sum, say {name}=sum"
        )
    return own


class _Examples(NamedTuple):
    """Clouds' `points`, with their groups' `truth` (groups, targets), or NaN, and their own (n, sums) `shares`.

    `cloud` (groups,) counts the clouds.
    """

    points: GroupedPoints
    truth: Tensor
    shares: Tensor
    cloud: Tensor

    @classmethod
    def join(cls, clouds: Sequence["_Examples"]) -> "_Examples":
        points, truths, shares, _ = zip(*clouds, strict=True)
        cloud = torch.repeat_interleave(torch.tensor([each.groups for each in points]))
        return cls(GroupedPoints.join(points), torch.cat(truths), torch.cat(shares), cloud)


def _examples(
    model: ClustererParts, targets: Sequence[ClusterTarget], clouds: Iterable[LabelledCloud], most: int
) -> list[_Examples]:
    """One for each of the scaled `clouds`, until they have the `most` points."""
    settings = model.card.settings
    sums = [target for target in targets if target.kind == "sum"]
    examples = []
    for cloud in clouds:
        scaled, node = distinct_rows(settings.inputs, cloud.values)
        points = GroupedPoints.of(
            FoundCloud.of(model.network, model.maker(scaled), settings), settings.inputs
        )
        truth = torch.from_numpy(_truth(targets, cloud, points.group.numpy()[node], points.groups))
        truth[torch.bincount(points.group, minlength=points.groups) == 0] = torch.nan
        shares = torch.zeros(len(scaled), len(sums))
        for column, target in zip(shares.T, sums, strict=True):
            column[:] = torch.from_numpy(
                np.bincount(node, np.nan_to_num(cloud.targets[target.name])) / target.unit
            )
        examples.append(_Examples(points, truth, shares, torch.zeros(points.groups, dtype=torch.int64)))
        if (most := most - len(scaled)) <= 0:
            break
    for target, column in zip(targets, torch.cat([each.truth for each in examples]).T, strict=True):
        if column.isnan().all():
            raise GyrotrackError(
                f"no found cluster matches a true one that has {target.name}; train longer, on more clouds"
            )
    return examples


def _truth(
    targets: Sequence[ClusterTarget], cloud: LabelledCloud, group: np.ndarray, groups: int
) -> np.ndarray:
    """(groups, targets) as the network is to give them, for the (n,) `group` of each row."""
    matched, true_cluster = matches(cloud, group, groups)
    truth = np.full((groups, len(targets)), np.nan, np.float32)
    for column, target in zip(truth.T, targets, strict=True):
        if target.kind == "sum":
            column[:] = np.bincount(group, np.nan_to_num(cloud.targets[target.name]), groups) / target.unit
            continue
        values = _of_clusters(cloud, target.name)[true_cluster]
        if target.kind == "class":
            codes = {name: code for code, name in enumerate(target.classes)}
            column[matched] = [codes.get(name, np.nan) for name in _class_names(values)]
        else:
            column[matched] = (
                (np.log(values) if target.is_logarithmic else values) - target.centre
            ) / target.unit
    return truth


def matches(cloud: LabelledCloud, group: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The found and the true clusters that share over half of each one's weight. Noise weighs as an average point."""
    is_true = cloud.label != NOISE
    weight = np.where(is_true, cloud.weight, cloud.weight[is_true].mean())
    pairs, pair = np.unique(np.c_[group, cloud.label][is_true], axis=0, return_inverse=True)
    shared = np.bincount(pair, weight[is_true])
    found, true = pairs.T
    most = np.maximum(
        np.bincount(group, weight)[found], np.bincount(cloud.label[is_true], weight[is_true])[true]
    )
    is_match = (2 * shared > most) & (found < groups - 1)
    return found[is_match], true[is_match]


def _loss(network: TargetNetwork, examples: _Examples) -> Tensor:
    """Negative log-likelihoods. A sum's is weighted by its variance's root (Seitzer et al. 2022), or else the large
    and uncertain clusters would be neglected, which make up most of any total."""
    outputs, shares = network(examples.points)
    total = _sum_losses(shares - examples.shares, examples)
    for target, output, truth in zip(network.targets, outputs, examples.truth.T, strict=True):
        output, truth = output[truth.isfinite()], truth[truth.isfinite()]
        if target.kind == "class":
            losses = cross_entropy(output, truth.long(), reduction="none")
        else:
            value, log_error = output.T
            losses = log_error + 0.5 * ((value - truth) / log_error.exp()).square()
            if target.kind == "sum" and torch.is_grad_enabled():
                error = log_error.detach().exp()
                losses = losses * error / error.mean()
        total = total + losses.sum() / max(len(losses), 1)
    return total


def _sum_losses(misses: Tensor, examples: _Examples) -> Tensor:
    """From the (n, sums) `misses` of the points' shares, and from their totals in each cloud.

    The first teaches far more than a group's sum alone does. The second rewards errors that cancel.
    """
    in_clouds = group_sums(misses, examples.cloud[examples.points.group], int(examples.cloud[-1]) + 1)
    typical = torch.cat([misses.square().mean(0), in_clouds.abs().mean(0)])
    return (typical + LEAST_MISS).log().sum()


def with_targets(
    model: ClustererParts,
    targets: Sequence[ClusterTarget],
    training: Iterable[LabelledCloud],
    held_out: Iterable[LabelledCloud],
    seed: int,
    progress: Progress,
) -> ClustererParts:
    """`model` with a network for the `targets`, and with its figures on the `held_out` clouds."""
    examples = _examples(model, targets, training, TRAINING_POINTS)
    validation = _Examples.join(_examples(model, targets, held_out, VALIDATION_POINTS))
    mean_points = np.mean([len(each.shares) for each in examples])
    typical = _Examples.join(examples[: math.ceil(VALIDATION_POINTS / mean_points)])
    network = TargetNetwork(model.card.settings, targets)
    network.standardise(typical.points, typical.shares)

    def loss(step: int, generator: torch.Generator) -> Tensor:
        drawn = draw_rows(len(examples), math.ceil(BATCH_POINTS / mean_points), generator)
        return _loss(network, _Examples.join([examples[index] for index in drawn.tolist()]))

    @torch.no_grad()
    def validate(step: int) -> float:
        return -float(_loss(network, validation))

    steps = model.card.settings.training.target_steps * np.clip(BATCH_POINTS / mean_points, FEWEST_STEPS, 1)
    schedule = Schedule(math.ceil(steps), learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    optimizer = Muon(network.parameters(), schedule.weight_decay)
    best = KeepBest(network, validate, max(schedule.steps // VALIDATIONS, 1))
    fit(
        network,
        loss,
        schedule,
        seed=seed,
        label="targets",
        hooks=[best],
        progress=progress,
        optimizer=optimizer,
    )
    with torch.no_grad():
        checked = list(map(_validated, targets, network(validation.points)[0], validation.truth.T))
    figures = {target.name: own for target, own in checked}
    for name, own in figures.items():
        progress.say(f"{name}: validation {', '.join(f'{key} {value:.4g}' for key, value in own.items())}")
    network.targets = tuple(target for target, _ in checked)
    card = replace(model.card, targets=network.targets, training=model.card.training | {"targets": figures})
    return model._replace(card=card, targets=network)


def _validated(
    target: ClusterTarget, output: Tensor, truth: Tensor
) -> tuple[ClusterTarget, dict[str, float]]:
    """With its errors calibrated, and its figure beside that of the best constant."""
    output, truth = output[truth.isfinite()], truth[truth.isfinite()]
    if target.kind == "class":
        guess = truth.long().bincount().max() / len(truth)
        return target, {
            "accuracy": float((output.argmax(1) == truth).float().mean()),
            "by guessing": float(guess),
        }
    miss = (output[:, 0] - truth).abs()
    error_factor = float((miss / output[:, 1].exp()).quantile(ONE_SIGMA))
    name = "relative resolution" if target.is_logarithmic else "resolution"
    figures = {name: miss, "by guessing": (truth - truth.median()).abs()}
    widths = {key: target.unit * float(each.quantile(ONE_SIGMA)) for key, each in figures.items()}
    return replace(target, error_factor=error_factor), widths
