"""Training the clusterer that groups fitted tracks into collisions."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gyrotrack.clustering.labelled import Labelled
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.clustering.train_files import train_into
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.events import NOISE
from gyrotrack.core.model_folders import check_destination
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import load_preset
from gyrotrack.io.discovery import find_files
from gyrotrack.io.formats.acts import ID_FIELDS
from gyrotrack.io.hits import read_labelled
from gyrotrack.io.names import AS_GIVEN, Names
from gyrotrack.io.table.reading import Columns, File
from gyrotrack.tracking.matching import match_tracks
from gyrotrack.tracking.tracker import Tracker
from gyrotrack.tracking.vertices.vertexer import (
    CLOUD,
    MODEL,
    Vertexer,
    as_cloud,
    checked_tracks,
    rows,
    select,
)

CLOUDS = 800  # made from the events by moving their collisions; about as many as the preset's steps look at
COLLISION_BIT = ID_FIELDS["pv"][0]


def labelled_tracks(
    tracker: Tracker, files: Sequence[File], names: Names = AS_GIVEN, progress: Progress = SILENT
) -> Iterator[Columns]:
    """Each event's tracks as `tracker` finds and fits them, with their `collision`: `NOISE` for a fake."""
    for position, file in enumerate(progress.track(files, "tracking")):
        for hits, truth in read_labelled(file, tracker.extra_inputs, names, position):
            if (
                not (truth.particle_id > 0).any()
                or not (truth.particle_id[truth.particle_id > 0] >> COLLISION_BIT).any()
            ):
                raise GyrotrackError(
                    f"{truth.source}: its particle ids hold no collision's number, which TrackML's and ACTS's have "
                    f"from bit {COLLISION_BIT} up"
                )
            with error_context(hits.source):
                labels = tracker.find(hits.xyz, hits.extra)
                tracks = checked_tracks(tracker.fit(hits.xyz, labels))
            majority = match_tracks(labels, truth.particle_id).majority
            yield tracks | {"collision": np.where(majority > 0, majority >> COLLISION_BIT, NOISE)}


def moved(tracks: Columns, rng: np.random.Generator) -> Columns:
    """The same tracks, with each collision at a new z within as long a beam, and half of them mirrored."""
    real, z0 = tracks["collision"] != NOISE, tracks["z0"].copy()
    _, own, size = np.unique(tracks["collision"][real], return_inverse=True, return_counts=True)
    if len(size):
        centre = z0[real][np.lexsort((z0[real], own))[size.cumsum() - (size + 1) // 2]]  # medians
        new, side = rng.normal(centre.mean(), centre.std(), len(size)), rng.choice((-1, 1), len(size))
        z0[real] = new[own] + side[own] * (z0[real] - centre[own])
    return tracks | {"z0": z0}


def examples(events: Sequence[Columns], clouds: int, seed: int) -> list[Labelled]:
    """That many clouds, or one for each event. Collisions of two or more tracks weigh alike."""
    chosen, rng, made = (
        [rows(tracks, select(tracks)[1]) for tracks in events],
        np.random.default_rng(seed),
        [],
    )
    for tracks in (moved(chosen[i % len(chosen)], rng) for i in range(max(clouds, len(chosen)))):
        size = np.bincount(tracks["collision"] - NOISE)[tracks["collision"] - NOISE]
        made.append(Labelled.of(as_cloud(tracks), tracks["collision"], (size > 1) / size))
    return made


def train_vertexer(
    data: Sequence[str | Path],
    folder: str | Path,
    tracker: str | Path = "fast",
    preset: str | Path = MODEL,
    *,
    names: Names = AS_GIVEN,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Vertexer:
    """Learn from the tracks that `tracker` finds and fits in labelled events. A killed call can be resumed."""
    settings, files = load_preset(JOB, preset, ClustererSettings), find_files(map(Path, data), "hits")
    if settings.inputs.columns != CLOUD:
        raise GyrotrackError(f"{preset}: must keep the [inputs] of the preset {MODEL}: {', '.join(CLOUD)}")
    check_destination(Path(folder), overwrite)
    events = list(labelled_tracks(Tracker.load(tracker, device, threads), files, names, progress))
    with error_context(", ".join(map(str, data[:3]))):
        if not events:
            raise GyrotrackError("holds no events")
        clouds = examples(events, CLOUDS, seed)
        return Vertexer(
            train_into(Path(folder), clouds, settings, seed, device, threads, overwrite, progress)
        )
