"""Reading the events that a tracker learns from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import Hits, Truth
from gyrotrack.core.progress import Progress
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_labelled, read_particles
from gyrotrack.io.names import Names

MIN_EVENTS = 3  # one each for the voxels, the networks and validation


class TrainingEvent(NamedTuple):
    """`particles` holds the columns of `read_particles`, or nothing."""

    hits: Hits
    truth: Truth
    particles: Mapping[str, np.ndarray]

    def arrays(self) -> tuple[np.ndarray | None, ...]:
        return (
            self.hits.xyz,
            self.hits.extra,
            self.truth.particle_id,
            self.truth.weight,
            *self.particles.values(),
        )


def read_training_events(
    data: Iterable[Path], extra: Sequence[str], names: Names, most: int, seed: int, progress: Progress
) -> list[TrainingEvent]:
    """Up to `most` events that have particles, shuffled, since folders may be ordered by pile-up."""
    data, rng = list(data), np.random.default_rng(seed)
    files = find_files(data, "hits")

    def usable() -> Iterator[TrainingEvent]:
        for i in progress.track(rng.permutation(len(files)).tolist(), "reading"):
            particles = {event.event_id: event.columns for event in read_particles(files[i], names, i)}
            for hits, truth in read_labelled(files[i], extra, names, i):
                if truth.weight[truth.particle_id > 0].any():
                    yield TrainingEvent(hits, truth, particles.get(hits.event_id, {}))

    events = list(islice(usable(), most))
    if len(events) < MIN_EVENTS:
        given = ", ".join(map(str, data[:3]))
        raise GyrotrackError(
            f"{given}: {len(events)} events have weighted particles; training needs {MIN_EVENTS} or more"
        )
    if len(events) == most:
        progress.say(f"using {most} events, the preset's training.max_events")
    return [events[i] for i in rng.permutation(len(events))]


Event = TrainingEvent
