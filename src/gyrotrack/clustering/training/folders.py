"""From labelled files to a model folder."""

from collections.abc import Sequence
from pathlib import Path

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.jobs import read_examples
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.clustering.training.train import train
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import error_context
from gyrotrack.core.model_folders import check_destination
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.clouds import Layout
from gyrotrack.kernels.threads import use_threads
from gyrotrack.training.checkpoints import Workspace, digest


def train_folder(
    data: Sequence[Path],
    folder: Path,
    settings: ClustererSettings,
    layout: Layout,
    *,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Clusterer:
    """After a kill, the same call carries on from its checkpoint in `<folder>.unfinished`."""
    settings.inputs.check()
    pick_device(device)
    check_destination(folder, overwrite)
    clouds = read_examples(data, settings.inputs.columns, layout, progress)
    with error_context(", ".join(map(str, data[:3]))):
        return train_into(folder, clouds, settings, seed, device, threads, overwrite, progress)


def train_into(
    folder: Path,
    clouds: Sequence[LabelledCloud],
    settings: ClustererSettings,
    seed: int,
    device: str,
    threads: int | None,
    overwrite: bool,
    progress: Progress,
) -> Clusterer:
    """`train_folder`, for clouds in memory."""
    place = pick_device(device)
    workspace = Workspace(
        folder, (settings, seed, place.type, digest(field for cloud in clouds for field in cloud))
    )
    with use_threads(threads):
        model = Clusterer(
            train(clouds, settings, seed, place, workspace.checkpoint("networks"), progress), threads
        )
    model.save(folder, overwrite)
    workspace.discard()
    return model
