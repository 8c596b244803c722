"""Where a result came from: its inputs, model and settings.

Parquet and ROOT files hold this as JSON under the key `gyrotrack`. A CSV file has no room for it (a TrackML
submission may have no further line or column), so there it stands in `NAME.provenance.json`, together with
the table's content id. A sidecar that is left over from another table is thus known, and ignored.

Inputs are recognised by a spot check: for a few points spread over each event, the sum of their coordinates is kept.
Unlike a hash, these spot sums survive another format, rounding, another order of rows, and a selection of the points.
An event that is whole is also known by one signed sum over all of its coordinates, which shows an edit to a single row.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow.parquet as pq

from gyrotrack.core.atomic import atomic, move
from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import DAMAGE
from gyrotrack.io.identity import content_id
from gyrotrack.io.table.writers import PARQUET_SUFFIXES

KEY = "gyrotrack"
# A result keeps about 300 spot sums of each file, in 5 kB: most for its first event, and two for its hundredth.
SPOT_EVENTS = 100
MOST_SPOTS = 32
FEWEST_SPOTS = 2
# Of an event's largest spot sum. Text with six digits passes, and hits that moved by a tenth of a mm do not.
SPOT_TOLERANCE = 1e-4

MOST_EVENT_SUMS = 200_000  # in one result, at 30 bytes each; its inputs get equal shares
# Text with six digits is off by up to 5 parts in 10⁶, so by 3 at most in the root mean square.
RELATIVE_ROUNDING = 3e-6
ROUNDING_SIGMAS = 6
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, whose multiples scatter evenly

EventSum = tuple[int, float]  # how many points an event has, and `event_sum` of them
SpotSums = dict[int, float]  # for a few points of an event, by id: the sum of their coordinates


class ModelRecord(msgspec.Struct, frozen=True):
    """`name` is a shipped model's, or a folder, or None for a model in memory. `weights` is their digest."""

    name: str | None
    weights: str


class InputRecord(msgspec.Struct, frozen=True):
    """An input file. `content_id` knows its copies, and the sums, by event, know its data in any format.

    A file of jets counts as one event, numbered by its `position` among the inputs, whose points are jets.
    """

    position: int
    name: str
    content_id: str
    spot_sums: dict[int, SpotSums] = {}
    event_sums: dict[int, EventSum] = {}


class ShardRecord(msgspec.Struct, frozen=True):
    """`shares` has a digest of each shard's inputs, as this one saw them. It is `mended` if it failed before."""

    shares: list[str]
    mended: bool = False


class Provenance(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What made a result. It holds no time and no input's folder, so the same job always writes the same bytes.

    `job` is a digest of the version, model and settings. `field_tesla` is the field that was assumed.
    An `incomplete` result lacks the files that failed and the events that were refused.
    """

    command: str
    version: str
    job: str
    model: ModelRecord | None = None
    settings: dict[str, Any] = {}
    field_tesla: float | None = None
    inputs: list[InputRecord] = []
    shard: ShardRecord | None = None
    incomplete: bool = False

    def metadata(self) -> dict[str, str]:
        """As `table_writer` takes it."""
        return {KEY: msgspec.json.encode(self).decode()}


class _Sidecar(msgspec.Struct):
    table: str
    provenance: Provenance = msgspec.field(name=KEY)


def file_provenance(file: Path) -> Provenance | None:
    """Of one file. None, if it has none or does not exist."""
    if not file.is_file():
        return None
    with error_context(file, *DAMAGE, msgspec.MsgspecError):
        if needs_sidecar(file):
            found = _read_sidecar(file)
            if found is None and sidecar(file).exists():  # it may hold a field or a model that matters
                raise GyrotrackError(
                    f"{sidecar(file).name} beside it is damaged or unreadable; restore it, or remove it"
                )
            return found.provenance if found and found.table == content_id(file) else None
        text = _root_text(file) if file.suffix.lower() == ".root" else _parquet_text(file)
        return msgspec.json.decode(text, type=Provenance) if text else None


def _parquet_text(file: Path) -> bytes | None:
    with file.open("rb") as stream:  # Arrow takes only paths that are UTF-8
        return (pq.read_metadata(stream).metadata or {}).get(KEY.encode())


def _root_text(file: Path) -> str | None:
    import uproot

    # A damaged file can make uproot raise anything.
    with error_context("unreadable ROOT file", Exception), uproot.open({file: None}) as root:
        # ROOT's hadd keeps one copy for each file that it joined, and none of them speaks for all the rows.
        copies = root.keys(filter_name=KEY, filter_classname="TObjString", recursive=False)
        return str(root[copies[0]]) if len(copies) == 1 else None


def needs_sidecar(file: Path) -> bool:
    return not file.name.lower().endswith((*PARQUET_SUFFIXES, ".root"))


def sidecar(file: Path) -> Path:
    resolved = file.resolve()
    return resolved.with_name(f"{resolved.name}.provenance.json")


def check_sidecar(file: Path) -> None:
    """Refuse an output whose sidecar would replace a file of the user's."""
    if needs_sidecar(file) and sidecar(file).exists() and not _read_sidecar(file):
        raise GyrotrackError(
            f"{sidecar(file)}: was not written by gyrotrack, so it is not replaced; "
            "move it away, or choose another name for the result"
        )


def publish(staged: Path, file: Path, provenance: Provenance | None) -> None:
    """Move a finished table into place. Its sidecar goes first, so that it never stands without one."""
    if provenance and needs_sidecar(file):
        text = msgspec.json.encode(_Sidecar(content_id(staged), provenance))
        with atomic(sidecar(staged)) as draft:
            draft.write_bytes(text + b"\n")
        move(sidecar(staged), sidecar(file))
    move(staged, file)


def remove_result(file: Path) -> None:
    """Remove a table, and its sidecar."""
    beside = sidecar(file) if _read_sidecar(file) and not file.is_symlink() else None
    file.unlink(missing_ok=True)
    if beside:
        beside.unlink(missing_ok=True)


def _read_sidecar(file: Path) -> _Sidecar | None:
    try:
        return msgspec.json.decode(sidecar(file).read_bytes(), type=_Sidecar)
    except (OSError, msgspec.MsgspecError):
        return None


def spot_rows(size: int, count: int) -> list[int]:
    """Up to `count` rows, spread evenly over `size`."""
    return sorted({(2 * place + 1) * size // (2 * count) for place in range(count)}) if size else []


def take_spot_sums(ids: np.ndarray, values: np.ndarray, rows: list[int] | np.ndarray) -> SpotSums:
    """The spot sums at `rows` of an event's `ids` (n,) and `values` (n, d)."""
    sums = np.nan_to_num(values[rows].sum(axis=1))
    return {point: float(f"{total:.6g}") for point, total in zip(ids[rows].tolist(), sums, strict=True)}


def spot_sums_agree(recorded: Mapping[int, float], found: Mapping[int, float]) -> bool:
    """Whether the points that both have lie in the same places."""
    margin = SPOT_TOLERANCE * max(map(abs, recorded.values()), default=0)
    return all(abs(recorded[point] - found[point]) <= margin for point in recorded.keys() & found.keys())


def event_sum(ids: np.ndarray, values: np.ndarray) -> EventSum:
    """Each of the `values` (n, d) counts with a factor of its column's own, and a sign that its point's id decides.

    So the sum changes if one value does, if two columns are swapped, and mostly if two points are.
    """
    scattered = ids.astype(np.uint64) * _GOLDEN
    signs = np.where(scattered * scattered >> np.uint64(63), -1.0, 1.0)
    totals = signs @ values
    if np.isnan(totals).any():  # an optional column has gaps
        totals = signs @ np.nan_to_num(values)
    total = totals @ np.linspace(1, 0.5, values.shape[1])
    return len(ids), float(f"{total:.9g}") if np.isfinite(total) else 0.0


def event_sums_agree(recorded: EventSum, ids: np.ndarray, values: np.ndarray) -> bool:
    """Whether rounding explains the difference. An event of another size may be a selection, and passes."""
    size, total = event_sum(ids, values)
    if total != recorded[1]:
        values = np.nan_to_num(values)
    miss = abs(total - recorded[1]) / ROUNDING_SIGMAS
    if size != recorded[0] or not miss or miss <= RELATIVE_ROUNDING * np.linalg.norm(values):
        return True
    steps = (10.0**-decimals for decimals in range(1, 7))
    step = next(
        (step for step in steps if np.allclose(values / step, np.round(values / step), 2e-7, 1e-6)), 0
    )
    return bool(miss <= step * np.sqrt(values.size / 12))
