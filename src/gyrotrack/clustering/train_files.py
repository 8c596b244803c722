"""From labelled files to a clusterer's folder."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.model import load_parts
from gyrotrack.clustering.settings import JOB, ClustererSettings, ColumnList
from gyrotrack.clustering.training.fine_tuning import starting_point
from gyrotrack.clustering.training.train import train
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import check_model_output, model_folder
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.torch_modes import plain_torch
from gyrotrack.core.unfinished import unfinished_work
from gyrotrack.io.clouds import EVENT, LABEL, WEIGHT, Layout
from gyrotrack.io.discovery import as_paths
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.distributed import run_distributed

NAMED_INPUTS = 3  # in an error's message


def train_clusterer(
    data: str | Path | Iterable[str | Path],
    folder: str | Path,
    preset: str | Path | ClustererSettings = "default",
    *,
    event: str = EVENT,
    label: str = LABEL,
    noise: int | str = NOISE,
    weight: str = WEIGHT,
    names: Names = AS_GIVEN,
    targets: ColumnList | None = None,
    start_from: str | Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    processes: int = 1,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
    **roles: ColumnList | None,
) -> Clusterer:
    """Train a clusterer on labelled files, and save it. After a kill, the same call carries on.

    Parameters
    ----------
    data
        One or more tables, TrackML or ACTS events, or folders or archives of them.
    folder
        For the model. Unfinished work waits in `<folder>.unfinished`.
    event, label, weight
        The columns of event numbers, of true clusters, and of weights in the score.
    targets
        Columns with a property of each point's true cluster, for `Clusterer.describe` to estimate. As in
        `"energy,pdg_id=class"`, each may be said to be a `number`, a `class`, or a `sum` over a cluster's points.
    names
        Further names and units of the files' own.
    processes
        How many share the training, each on a GPU of its own if `device` is one.
    overwrite
        Replace an earlier clusterer in `folder`.
    roles
        As for `Clusterer.fit`, but the `coordinates` must be named here, in the preset or by `start_from`.
    preset, start_from, noise, steps, minutes, seed, device, threads, force, progress
        As for `Clusterer.fit`.

    Returns
    -------
    The clusterer that was saved.

    Example
    -------
    >>> clusterer = train_clusterer("clouds.parquet", "clusterer", coordinates="x,y", rotation="x,y")
    """
    paths = as_paths(data)
    settings = ClustererSettings.choose(preset, roles, steps, minutes, targets)
    parents: list[str | Path] = []
    if start_from is not None:
        settings, parents = starting_point(settings, start_from)
    settings.inputs.check()
    pick_device(device)
    check_model_output(
        Path(folder), JOB, overwrite, [*paths, preset, start_from and model_folder(start_from, JOB)]
    )
    layout = Layout(
        event, label, str(noise), weight, names, settings.inputs.optional, tuple(settings.targets)
    )
    options: dict[str, Any] = {
        "seed": seed,
        "threads": None,
        "overwrite": overwrite,
        "force": force,
        "start_from": parents,
    }
    one_rank = partial(_read_and_train, paths, Path(folder), settings, layout, **options)
    clusterer = run_distributed(one_rank, processes, device, threads, progress)
    clusterer.threads = threads
    return clusterer


def _read_and_train(
    paths: Sequence[Path],
    folder: Path,
    settings: ClustererSettings,
    layout: Layout,
    progress: Progress,
    **options: Any,
) -> Clusterer:
    clouds = read_examples(paths, settings.inputs.columns, layout, progress, settings.inputs.coordinates)
    with error_context(", ".join(map(str, paths[:NAMED_INPUTS]))):
        return train_into(folder, clouds, settings, progress=progress, **options)


@plain_torch()
def train_into(
    folder: Path,
    clouds: Sequence[LabelledCloud],
    settings: ClustererSettings,
    seed: int,
    device: str,
    threads: int | None,
    overwrite: bool,
    progress: Progress,
    force: bool = False,
    start_from: Sequence[str | Path] = (),
) -> Clusterer:
    """Train on clouds in memory, with checkpoints beside `folder`, and save the model there.

    The checkpoint of a model that is refused as useless stays, so `force` then needs no second training.
    """
    place = pick_device(device)
    parents = [load_parts(name) for name in start_from]
    first_weights = [weight.numpy() for parent in parents for weight in parent.network.state_dict().values()]
    with (
        unfinished_work(folder, (settings, seed, place.type, clouds, first_weights)) as work,
        use_threads(threads),
    ):
        checkpoint = work.checkpoint("networks")
        clusterer = Clusterer(
            train(clouds, settings, seed, place, checkpoint, force, progress, parents), threads
        )
        clusterer.save(folder, overwrite)
        work.discard()
    return clusterer
