"""What no real file comes near. Each is checked before the memory is spent."""

from gyrotrack.core.errors import GyrotrackError

MAX_POINTS = 2_000_000  # in one event; pile-up 1000 has 550,000 hits
MAX_NESTED_VALUES = 20_000_000  # in one event's lists of lists: ten contributions to each of as many cells
MAX_PARTICLES = 100_000  # in one jet; JetClass's largest have under 200
MAX_HELD_ROWS = 30_000_000  # of unfinished events, where events are mixed; 1.2 GB of ids and positions
MAX_RATIO = 100  # of unpacked to packed size; TrackML's text packs about 3 to 1
FREE_BYTES = 256 << 20  # are unpacked whatever the ratio, since small files of padding pack very well


def check_unpacked(unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise GyrotrackError(
            f"unpacks from {packed:,} to {unpacked:,} bytes or more, and the limit is "
            f"{FREE_BYTES >> 20} MB plus {MAX_RATIO} times the packed size"
        )


def check_points(count: int) -> None:
    if count > MAX_POINTS:
        raise GyrotrackError(
            f"has {count:,} or more points in one event, and the limit is {MAX_POINTS:,}; "
            "several events need an event_id column"
        )


def check_particles(count: int) -> None:
    if count > MAX_PARTICLES:
        raise GyrotrackError(f"has a jet of {count:,} or more particles, and the limit is {MAX_PARTICLES:,}")
