"""New input layers for a trained network, for clouds with other columns than it knows.

The shared layers understand only what their own input layers tell them, and random new ones tell them nonsense: a few
clouds then teach hardly more than they would to new weights. So the new layers first learn to say what a *teacher's*
would say of the same points and edges. The teacher is one of the trained model's tasks, given the columns that are
most like its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from gyrotrack.clustering.graph.graphs import CloudGraph, GraphMaker
from gyrotrack.clustering.graph.inputs import ColumnRoles, ColumnScaling
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.clustering.networks.gnn import EdgeGNN
from gyrotrack.clustering.roc import auc, logit_histograms, true_edges
from gyrotrack.clustering.training.batches import CloudSplit, gather
from gyrotrack.core.progress import Progress
from gyrotrack.core.settings import Schedule
from gyrotrack.nn.mlp import MLP
from gyrotrack.training.loop import draw_rows, fit

LESSON_EDGES = 200_000
SCHEDULE = Schedule(steps=1000, batch=512, learning_rate=1e-2)  # leaves a tenth of the teacher's variance


class Lesson(NamedTuple):
    """A `teacher`, and the new task's `graph` in its columns and units."""

    teacher: EdgeGNN
    graph: CloudGraph


def imitate(
    pupil: EdgeGNN,
    scaling: ColumnScaling,
    maker: GraphMaker,
    split: CloudSplit,
    teachers: Sequence[ClustererParts],
    seed: int,
    progress: Progress,
) -> None:
    """Train the `pupil`'s input layers on the teacher that best tells the `split`'s true edges from its false ones."""
    # One with fewer coordinates would teach the pupil to overlook the rest, which is worse than no lesson.
    dimensions = len(pupil.roles.coordinates)
    teachers = [each for each in teachers if len(each.card.settings.inputs.coordinates) >= dimensions]
    if not teachers:
        return
    batch = gather(split.sample(), maker, LESSON_EDGES)
    values = scaling.undo(batch.graph.scaled.numpy())
    lessons = [lesson for each in teachers for lesson in _lessons(each, pupil.roles, values, batch.graph)]
    device = pupil.points.shift.device
    lessons = [Lesson(teacher.to(device), graph.to(device)) for teacher, graph in lessons]
    batch = batch.to(device)
    is_true = true_edges(batch.graph.edges, batch.label)
    with torch.no_grad():
        edge_aucs = [auc(logit_histograms(teacher(graph).logits, is_true)) for teacher, graph in lessons]
        teacher, graph = lessons[int(np.argmax(edge_aucs))]
        points, edges = teacher.inputs(graph, LESSON_EDGES)
        point_states = teacher.points(points)
        edge_states = teacher.edges(edges)
    progress.say(
        f"the input layers imitate those for {', '.join(teacher.roles.columns)}, "
        f"whose edge AUC on these clouds is {max(edge_aucs):.3f}"
    )
    points, edges = pupil.inputs(batch.graph, LESSON_EDGES)
    _learn(pupil.points, points, point_states, seed)
    _learn(pupil.edges, edges, edge_states, seed)


def _lessons(
    teacher: ClustererParts, roles: ColumnRoles, values: np.ndarray, graph: CloudGraph
) -> Iterator[Lesson]:
    """Two, since the columns may be in the teacher's units or in others."""
    settings = teacher.card.settings
    gnn = teacher.network.gnn
    padded = np.c_[values, np.zeros(len(values))]
    matched = padded[:, _matching_columns(settings.inputs, roles)]

    # A teacher that had a sieve is told the new task's evidence, or its own mean if there is none.
    evidence = graph.evidence[:, : settings.graph.evidence]
    if evidence.shape[1] < settings.graph.evidence:
        evidence = gnn.edges.shift[-settings.graph.evidence :].expand(len(evidence), -1)

    for scaling in (teacher.card.scaling, ColumnScaling.learn(settings.inputs, matched)):
        scaled = replace(scaling, optional=()).apply(matched)  # a missing value is 0 already
        yield Lesson(gnn, graph._replace(scaled=torch.from_numpy(scaled), evidence=evidence))


def _matching_columns(wanted: ColumnRoles, given: ColumnRoles) -> list[int]:
    """For each wanted column the given one of its name, or else the next of its role, or else -1."""
    matches = []
    for role in ("coordinates", "features", "momentum"):
        spare = iter(given.indices([name for name in getattr(given, role) if name not in wanted.columns]))
        for name in getattr(wanted, role):
            matches.append(given.columns.index(name) if name in given.columns else next(spare, -1))
    return matches


def _learn(layers: MLP, inputs: Tensor, outputs: Tensor, seed: int) -> None:
    def loss(step: int, generator: torch.Generator) -> Tensor:
        rows = draw_rows(len(inputs), SCHEDULE.batch, generator)
        return (layers(inputs[rows]) - outputs[rows]).square().mean()

    fit(layers, loss, SCHEDULE, seed=seed, label="input layers")
