"""Data sets that spread an event over several files: what each file holds, and where the others lie."""

import re
from collections.abc import Callable
from pathlib import Path

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, Member
from gyrotrack.io.formats.remote import RemoteFile
from gyrotrack.io.table.shards import unmarked

HIT_PARTS = ("measurements", "spacepoint", "hits")  # the first that has positions is read from a folder
MAP_PART = "measurement-simhit-map"
_PARTICLE_PARTS = ("particles_simulated", "particles_initial", "particles")
_PARTS = "|".join((*HIT_PARTS, MAP_PART, "truth", "cells", "particles[a-z_]*"))
_EVENT_FILE = re.compile(rf"(event\d+)-({_PARTS})(\.csv|\.csv\.gz|\.parquet)", re.IGNORECASE)
_HITS_WORD = re.compile(r"(?<![a-z])hits(?![a-z])(?!.*hits)", re.IGNORECASE)
_NUMBER_IN_NAME = re.compile(r"event[-_]?(\d{1,18})(?!\d)|(?:^|[-_])(\d{1,18})\.", re.IGNORECASE)
_PARTITION = re.compile(r"(?:^|/)event_id=(\d{1,18})/")

# ColliderML and ACTS's Parquet writer keep each collection under its name, in folders and files alike.
HIT_COLLECTION = re.compile(r"(reco[./])?tracker_hits|simhits")
OTHER_COLLECTION = re.compile(r"(particles|calo_hits|tracks)[^/]*(/[^/]*)?\.parquet$")
# What else ACTS writes beside its events' CSV files, and may have positions.
ACTS_BY_PRODUCT = re.compile(
    r"event\d+-(?!hits)[a-z_-]+\.csv|(spacepoints|\w*vertex\w*|\w*vertices\w*)\.root", re.IGNORECASE
)
ACTS_ROOT_HITS = ("hits.root", "simhits.root")
_ACTS_ROOT_PARTICLES = ("particles_simulation.root", "particles_simulated.root", "particles.root")


def part_of(file: File) -> str | None:
    """What a file named as TrackML's and ACTS's are holds of its event: hits, truth, particles and so on."""
    match = _EVENT_FILE.fullmatch(file.name)
    return match[2].lower() if match else None


def event_stem(file: File) -> File:
    """What the files of one event share: `run/event000000007` for `run/event000000007-hits.csv`."""
    return file.with_name(file.name.partition("-")[0])


def event_number(file: File) -> int | None:
    """The event that a name such as `event000021000-hits.csv` or `labels-21000.csv` speaks of.

    A table that was partitioned by event has lost that column, and lies in a folder such as `event_id=21000`.
    """
    if partition := _PARTITION.search(str(file)):
        return int(partition[1])
    match = _NUMBER_IN_NAME.search(unmarked(file.name))
    return int(match[1] or match[2]) if match else None


def beside(file: File, part: str) -> File | None:
    """Another `part` of the event of a file named as TrackML's and ACTS's are, if it is there."""
    match = _EVENT_FILE.fullmatch(file.name)
    if not match:
        return None
    suffixes = dict.fromkeys((match[3], ".csv", ".csv.gz"))
    return _first_existing([file.with_name(f"{match[1]}-{part}{suffix}") for suffix in suffixes])


def namesake(file: File, part: str) -> File | None:
    """Where a table of hits would have its truth or its particles: `train-truth.csv` for `train-hits.csv`."""
    name = _HITS_WORD.sub(part, file.name)
    return file.with_name(name) if name != file.name and not part_of(file) else None


def existing_namesake(file: File, part: str) -> File | None:
    other = namesake(file, part)
    return other if other and other.exists() else None


def needed_beside(file: File, part: str) -> File:
    if not (found := beside(file, part)):
        raise GyrotrackError(f"has no {event_stem(file).name}-{part}.csv beside it, and this needs labels")
    return found


def particles_beside(file: File) -> File | None:
    """The file of particles that goes with one of TrackML's, ACTS's or ColliderML's, or is its namesake."""
    if part_of(file):
        return next(filter(None, (beside(file, part) for part in _PARTICLE_PARTS)), None)
    if file.name in ACTS_ROOT_HITS:
        return _first_existing([file.with_name(name) for name in _ACTS_ROOT_PARTICLES])
    return _in_collection(file, _particle_collection) or existing_namesake(file, "particles")


def calorimeter_beside(file: File) -> File | None:
    """The cells that go with a file of ColliderML's tracker hits."""
    return _in_collection(file, lambda hits: (hits[1] or "") + "calo_hits")


def _in_collection(file: File, other_name: Callable[[re.Match[str]], str]) -> File | None:
    path = str(file.absolute()) if isinstance(file, Path) else file.at
    # A folder far above may have the collection's name by chance, so it is replaced from each place on in turn.
    others = [
        path[: match.start()] + HIT_COLLECTION.sub(other_name, path[match.start() :])
        for match in HIT_COLLECTION.finditer(path)
    ]
    return _first_existing([_at(file, other) for other in others])


def companions(file: File) -> list[File]:
    """The other files of the same events: truth, cells, particles and so on."""
    found = [
        *(beside(file, part) for part in (*HIT_PARTS, MAP_PART, "truth", "cells")),
        particles_beside(file),
        calorimeter_beside(file),
        existing_namesake(file, "truth"),
    ]
    return [other for other in found if other and other != file]


def _at(file: File, path: str) -> File:
    """The file at another path in the same archive, on the same server, or on disk."""
    if isinstance(file, Member):
        return Member(file.archive, path)
    return file.with_path(path) if isinstance(file, RemoteFile) else Path(path)


def _particle_collection(hits: re.Match[str]) -> str:
    """ColliderML's first layout has `reco/tracker_hits` and `truth/particles`."""
    return (hits[1] or "").replace("reco", "truth") + "particles"


def _first_existing(files: list[File]) -> File | None:
    return next((file for file in files if file.exists()), None)
