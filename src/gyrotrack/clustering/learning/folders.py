"""From labelled files to a model folder."""

from collections.abc import Sequence
from pathlib import Path

from gyrotrack.clustering.clusterer import Clusterer
from gyrotrack.clustering.files import read_examples
from gyrotrack.clustering.learning.train import digest, train
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.devices import pick_device
from gyrotrack.core.errors import blame
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.threads import use_threads
from gyrotrack.io.clouds import Layout
from gyrotrack.training.checkpoints import Workspace
from gyrotrack.training.folders import check_destination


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
    place = pick_device(device)
    check_destination(folder, overwrite)
    clouds = read_examples(data, settings.inputs.columns, layout, progress)
    workspace = Workspace(folder, (settings, seed, place.type, digest(clouds)))
    with use_threads(threads), blame(", ".join(map(str, data[:3]))):
        model = Clusterer(
            train(clouds, settings, seed, place, workspace.checkpoint("networks"), progress), threads
        )
    model.save(folder, overwrite)
    workspace.discard()
    return model
