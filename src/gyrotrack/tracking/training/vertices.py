"""Training the clusterer that groups fitted tracks into collisions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.clustering.train_files import train_into
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import check_model_output
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.io.discovery import as_paths, find_files, listed_paths
from gyrotrack.io.experiments.acts import ID_FIELDS
from gyrotrack.io.hits import read_labelled
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.reading import Columns, File
from gyrotrack.tracking.matching import match_tracks
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.vertices.selection import CLOUD, checked_tracks, prompt_tracks, take
from gyrotrack.tracking.vertices.vertexer import MODEL, Vertexer

CLOUDS = 800  # made from the events by moving their collisions; about as many as the preset's steps look at
COLLISION_BIT = ID_FIELDS["pv"][0]


def train_vertexer(
    data: str | Path | Iterable[str | Path],
    folder: str | Path,
    tracker: str | Path = "fast",
    preset: str | Path = MODEL,
    *,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    force: bool = False,
    progress: Progress = SILENT,
) -> Vertexer:
    """Train a vertex finder on the tracks of labelled events. After a kill, the same call carries on.

    Parameters
    ----------
    data
        Files or folders of events with truth. Particle ids must hold the collision's number from bit 52 up.
    folder
        Where the model is written.
    tracker
        The model that finds and fits the events' tracks.
    preset
        `collisions`, or a TOML file with the same inputs.
    names
        Other names or units of the columns.
    seed
        Of all random choices.
    device
        `auto`, `cpu` or `cuda`.
    threads
        How many cores it may use; by default, all that are allowed.
    overwrite
        Replace an earlier model in `folder`.
    force
        Write the model even if it scores too badly to be of use.
    progress
        What is told of each step.

    Returns
    -------
    The trained vertexer.

    Example
    -------
    >>> vertexer = gyrotrack.train_vertexer("events", "my-vertices")
    """
    paths = as_paths(data)
    settings = load_preset(JOB, preset, ClustererSettings)
    if settings.inputs.columns != CLOUD:
        raise GyrotrackError(f"{preset}: must keep the [inputs] of the preset {MODEL}: {', '.join(CLOUD)}")
    files = find_files(paths, "hits")
    check_model_output(Path(folder), JOB, overwrite, [*paths, *files, tracker, preset])
    events = list(labelled_tracks(Tracker.load(tracker, device, threads), files, names, progress))
    with error_context(listed_paths(paths)):
        if not events:
            raise GyrotrackError("holds no events")
        clouds = labelled_clouds(events, CLOUDS, seed)
        clusterer = train_into(
            Path(folder), clouds, settings, seed, device, threads, overwrite, progress, force=force
        )
    return Vertexer(clusterer)


def labelled_tracks(
    tracker: Tracker, files: Sequence[File], names: Names = AS_GIVEN, progress: Progress = SILENT
) -> Iterator[Columns]:
    """Each event's tracks as `tracker` finds and fits them, with their `collision`: `NOISE` for a fake."""
    for position, file in enumerate(progress.track(files, "tracking")):
        for hits, truth in read_labelled(file, tracker.extra_inputs, names, position):
            if not np.any(truth.particle_id >> COLLISION_BIT > 0):
                raise GyrotrackError(
                    f"{truth.source}: its particle ids hold no collision's number, which TrackML's and ACTS's have "
                    f"from bit {COLLISION_BIT} up"
                )
            with error_context(hits.source):
                labels = tracker.find(hits.xyz, hits.extra)
                tracks = checked_tracks(tracker.fit(hits.xyz, labels))
            majority = match_tracks(labels, truth.particle_id).majority
            yield tracks | {"collision": np.where(majority > 0, majority >> COLLISION_BIT, NOISE)}


def labelled_clouds(events: Sequence[Columns], count: int, seed: int) -> list[LabelledCloud]:
    """That many clouds, or one for each event. Collisions of two or more tracks weigh alike."""
    rng = np.random.default_rng(seed)
    precise = [
        prompt._replace(rows=prompt.rows[prompt.precise], columns=take(prompt.columns, prompt.precise))
        for prompt in map(prompt_tracks, events)
    ]
    clouds = []
    for number in range(max(count, len(events))):
        prompt = precise[number % len(events)]
        cloud = prompt._replace(columns=with_collisions_moved(prompt.columns, rng)).cloud()
        collision = prompt.columns["collision"]
        size = np.bincount(collision - NOISE)[collision - NOISE]
        clouds.append(LabelledCloud.of(cloud, collision, np.where(size > 1, 1 / size, 0)))
    return clouds


def with_collisions_moved(tracks: Columns, rng: np.random.Generator) -> Columns:
    """The same tracks, with each collision at a new z within as long a beam, and half of them mirrored."""
    real = tracks["collision"] != NOISE
    if not real.any():
        return tracks
    z0 = tracks["z0"].copy()
    _, collision, size = np.unique(tracks["collision"][real], return_inverse=True, return_counts=True)
    in_order = z0[real][np.lexsort((z0[real], collision))]
    median_z = in_order[size.cumsum() - (size + 1) // 2]
    new_z = rng.normal(median_z.mean(), median_z.std(), len(size))
    side = rng.choice((-1, 1), len(size))
    z0[real] = new_z[collision] + side[collision] * (z0[real] - median_z[collision])
    return tracks | {"z0": z0}
