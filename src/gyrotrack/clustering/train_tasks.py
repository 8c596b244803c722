"""One model for several tasks, from labelled files.

Each task has its own columns, symmetries, scaling, starting graph, input layers and cuts. The layers that pass
messages and score edges, and the Set Transformer, are the same for all, and learn from all at each step.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from msgspec import structs

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import ClustererParts
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.clustering.training.fine_tuning import with_shared_sizes
from gyrotrack.clustering.training.train import completed, new_trainer, prepare, tuned_model
from gyrotrack.clustering.training.trainer import run_trainers
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import TASK_NAME, check_model_output, save_tasks
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.clouds import EVENT, LABEL, WEIGHT, Layout
from gyrotrack.io.discovery import Paths, as_paths
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.training.distributed import run_distributed
from gyrotrack.training.loop import seeded

T = TypeVar("T")

# The keys of `[training]` that belong to the one loop, and so are the first task's.
SCHEDULE = (
    "steps",
    "minutes",
    "steps_after_sieve",
    "optimiser",
    "learning_rate",
    "final_learning_rate",
    "cycles",
    "weight_decay",
    "records",
    "patience",
)


class _TaskFiles(NamedTuple):
    settings: ClustererSettings
    paths: list[Path]


@dataclass
class _TaskProgress(Progress):
    """Puts the task's name before all that it reports."""

    name: str
    progress: Progress

    def track(self, items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
        return self.progress.track(items, f"{self.name}: {label}", total)

    def say(self, text: str) -> None:
        self.progress.say(f"{self.name}: {text}")


def train_cluster_tasks(
    tasks: Mapping[Any, Paths],
    folder: str | Path,
    *,
    event: str = EVENT,
    label: str = LABEL,
    noise: int | str = NOISE,
    weight: str = WEIGHT,
    names: Names = AS_GIVEN,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    processes: int = 1,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> dict[str, Clusterer]:
    """Train one model on several tasks at once, and save it. After a kill, the same call carries on.

    Parameters
    ----------
    tasks
        Two or more presets, each with its labelled files. A preset is a shipped one or a TOML file. It names the
        task and its columns, and the first also gives the networks' sizes and the schedule.
    folder
        For the model. `Clusterer.load` and `find_clusters` then take `FOLDER:TASK`.
    steps, minutes
        How long the networks train. A step has a batch of each task.
    event, label, noise, weight, names, seed, processes, device, threads, overwrite, force, progress
        As for `train_clusterer`.

    Returns
    -------
    Each task's clusterer, by name.

    Example
    -------
    >>> gyrotrack.simulate_clouds("calorimeter", "cells.parquet", 20)
    >>> Path("rays.toml").write_text('inputs.coordinates = ["x", "y"]')
    >>> models = train_cluster_tasks({"calorimeter": "cells.parquet", "rays.toml": "clouds.parquet"}, "both")
    >>> labels = models["rays"].find(points)
    """
    chosen = _chosen(tasks, steps, minutes)
    pick_device(device)
    inputs = [*tasks, *(path for task in chosen.values() for path in task.paths)]
    check_model_output(Path(folder), JOB, overwrite, inputs)
    layout = Layout(event, label, str(noise), weight, names)
    one_rank = partial(_train_into, Path(folder), chosen, layout, seed, overwrite, force)
    models = run_distributed(one_rank, processes, device, threads, progress)
    return {name: Clusterer(model, threads) for name, model in models.items()}


def _chosen(tasks: Mapping[Any, Paths], steps: int | None, minutes: float | None) -> dict[str, _TaskFiles]:
    """By name, each with the sizes and the schedule of the first."""
    if not isinstance(tasks, Mapping) or len(tasks) < 2:
        raise GyrotrackError("needs two or more tasks, each a preset with its files")
    first_preset, *_ = tasks.keys()
    first = ClustererSettings.choose(first_preset, None, steps, minutes)
    schedule = {key: getattr(first.training, key) for key in SCHEDULE}
    chosen = {}
    for preset, data in tasks.items():
        settings = ClustererSettings.choose(preset)
        name = Path(preset).stem
        with error_context(preset):
            if name in chosen or not TASK_NAME.fullmatch(name):
                raise GyrotrackError(
                    "a task needs a name of its own, of letters, digits, _, - and .; rename the file"
                )
            if not settings.inputs.coordinates:
                raise GyrotrackError(
                    'names no columns; a task needs [inputs], as in coordinates = ["x", "y"]'
                )
            settings.inputs.check()
            settings = with_shared_sizes(settings, first)
        plan = structs.replace(settings.training, **schedule)
        chosen[name] = _TaskFiles(structs.replace(settings, training=plan), as_paths(data))
    return chosen


@plain_torch()
def _train_into(
    folder: Path,
    tasks: dict[str, _TaskFiles],
    layout: Layout,
    seed: int,
    overwrite: bool,
    force: bool,
    device: str,
    progress: Progress,
) -> dict[str, ClustererParts]:
    examples = {}
    for name, (settings, paths) in tasks.items():
        roles = settings.inputs
        own = replace(layout, optional=roles.optional, targets=tuple(settings.targets))
        examples[name] = (read_examples(paths, roles.columns, own, progress, roles.coordinates), settings)
    place = pick_device(device)
    with unfinished_work(folder, (list(examples.items()), seed, place.type)) as work, seeded(seed):
        models = _train(examples, seed, place, work.checkpoint("networks"), force, progress)
        cards = {name: model.card for name, model in models.items()}
        save_tasks(folder, JOB, cards, {name: model.tensors() for name, model in models.items()}, overwrite)
        work.discard()
    return models


def _train(
    examples: dict[str, tuple[list[LabelledCloud], ClustererSettings]],
    seed: int,
    device: torch.device,
    checkpoint: Path,
    force: bool,
    progress: Progress,
) -> dict[str, ClustererParts]:
    begun = {}
    trunk = None
    for name, (clouds, settings) in examples.items():
        with error_context(name):
            own = _TaskProgress(name, progress)
            task = prepare(clouds, settings, seed, own)
            trainer, edges = new_trainer(task.maker, task.splits, seed, device, own, trunk=trunk)
        begun[name] = (task, trainer, edges)
        trunk = trainer.network
    best_step = run_trainers([trainer for _, trainer, _ in begun.values()], checkpoint, progress)

    models = {}
    for name, (task, trainer, edges) in begun.items():
        with error_context(name):
            model = tuned_model(trainer, task.splits, task.scaling, edges, best_step, force)
            # A reference for anomalies is several times as large as the rest of a task.
            models[name] = completed(model, task, seed, trainer.progress, reference=False)
    return models
