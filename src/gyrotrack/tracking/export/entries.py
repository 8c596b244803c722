"""The library's two calls, which are `Tracker.search_each` and `Tracker.fit` interpreted on the caller's arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.events import NOISE, SharedHits
from gyrotrack.io.table.memory import as_points
from gyrotrack.kernels.native.interpreter import Interpreter
from gyrotrack.kernels.native.paths import fork
from gyrotrack.kernels.native.program import Program
from gyrotrack.kernels.native.scalars import Scalar, fail
from gyrotrack.kernels.native.tensors import C_TYPES, SymbolicArray
from gyrotrack.kernels.segments import TooDense, starts_of
from gyrotrack.tracking import arguments, batches
from gyrotrack.tracking.detector.points import MAX_COORDINATE_MM, BatchPoints
from gyrotrack.tracking.guard import general, inputs, rules
from gyrotrack.tracking.tracker import Tracker

_EVENT = "const float *xyz, int64_t hits, const gyrotrack_options *options"
# As `interface.c` declares them.
_FIND = f"find_tracks({_EVENT}, int32_t *labels, float *probability, gyrotrack_shared *shared)"
_FIT = f"fit_tracks({_EVENT}, const int32_t *labels, gyrotrack_track *tracks, int64_t capacity)"


class _Unsuited(GyrotrackError):
    """The guard's refusal."""


class _NoRoom(GyrotrackError):
    """The caller's array is too short."""


_CODES: dict[type, str] = {
    _Unsuited: "GYROTRACK_UNSUITED",
    _NoRoom: "GYROTRACK_NO_ROOM",
    TooDense: "GYROTRACK_TOO_DENSE",
}


def write_program(tracker: Tracker, with_fit: bool) -> tuple[Program, dict[str, str]]:
    """The program, and the C type of each column of its fit."""
    with tracker._inference():
        return _write_program(tracker, with_fit)


def _write_program(tracker: Tracker, with_fit: bool) -> tuple[Program, dict[str, str]]:
    program = Program(lambda error: _CODES.get(type(error), "GYROTRACK_BAD_INPUT"))
    interpreter = Interpreter(_REPLACEMENTS)
    hits = Scalar("hits", int)
    xyz = _callers("xyz", torch.float32, hits, 3)
    extra_inputs = len(tracker.extra_inputs)
    extra = _callers("options->extra", torch.float64, hits, extra_inputs) if extra_inputs else None
    labels = _callers("labels", torch.int32, hits)
    options = {"field_tesla": _optional("options->field_tesla"), "force": Scalar("(!!options->force)", bool)}

    with program.function(_FIND):
        found = interpreter.call(_find, tracker, xyz, extra, options)
        probability = _callers("probability", torch.float32, hits * Scalar("(!!probability)", int))
        capacity = Scalar("shared->capacity", int)
        shared = SharedHits(
            _callers("shared->hits", torch.int64, capacity),
            _callers("shared->labels", torch.int32, capacity),
            _callers("shared->probability", torch.float32, capacity),
        )
        shared_count = _callers("&shared->count", torch.int64, 1)
        wants_shared = Scalar("(!!shared)", bool)
        fork(wants_shared, lambda: interpreter.call(_share, found.shared, shared, shared_count), lambda: None)
        count = interpreter.call(_hand_over, found, labels, probability)
        program.emit(f"status = {count.code};")

    columns = {"track_id": "int64_t"}  # a struct must have a member, even if the model cannot fit
    with program.function(_FIT):
        if not with_fit:
            fail(GyrotrackError("this library only finds tracks"))
        options["mass_gev"] = _optional("options->mass_gev")
        fits = interpreter.call(_fit, tracker, xyz, labels, options, Scalar("capacity", int))
        (count,) = fits["track_id"].shape
        for place, (name, values) in enumerate(fits.items()):
            dtype = torch.float64 if values.dtype.is_floating_point else torch.int64
            _callers("tracks", dtype, count, len(fits))[:, place] = values
            columns[name] = C_TYPES[dtype]
        program.emit(f"status = {count.code};")
    return program, columns


def _callers(pointer: str, dtype: torch.dtype, *shape: Any) -> Any:
    return SymbolicArray.dense(f"borrow({pointer})", dtype, shape)


def _optional(field: str) -> Scalar:
    """An option of 0 stands for None."""
    return Scalar(field, float, present=Scalar(f"({field} != 0)", bool))


# All that follows is interpreted.


def _find(tracker: Tracker, xyz: Any, extra: Any, options: dict[str, Any]) -> Any:
    searched: Any = tracker.search_each([xyz], [extra], **options)[0]  # an error has ended the call
    return searched.tracks


def _share(found: SharedHits, shared: SharedHits, count: Any) -> None:
    count[0] = len(found.rows)
    if len(found.rows) > len(shared.rows):
        raise _NoRoom(
            f"hits lie on {len(found.rows)} further tracks, and there is room for {len(shared.rows)}"
        )
    for column, values in zip(shared, found, strict=True):
        column[: len(values)] = values


def _hand_over(found: Any, labels: Any, probability: Any) -> int:
    """Returns the number of tracks. `probability` is empty if it is not wanted."""
    labels[:] = found.labels
    probability[:] = found.probability[: len(probability)]
    return max(int(labels.max()), NOISE) + 1


def _fit(tracker: Tracker, xyz: Any, labels: Any, options: dict[str, Any], capacity: int) -> dict[str, Any]:
    fits = tracker.fit(xyz, labels, **options)
    if len(fits["track_id"]) > capacity:
        raise _NoRoom(f"there are {len(fits['track_id'])} tracks, and room for {capacity}")
    return fits


def _as_doubles(data: Any, columns: Sequence[str]) -> Any:
    return np.asarray(data, np.float64)


def _only_batch(*_: Any) -> Iterator[slice]:
    yield slice(0, 1)


def _points_of_one_event(cls: type[BatchPoints], events: Sequence[Any], device: torch.device) -> BatchPoints:
    (xyz,) = events
    bounded = torch.from_numpy(xyz).float().clamp(-MAX_COORDINATE_MM, MAX_COORDINATE_MM)
    return cls(bounded, torch.zeros(len(xyz), dtype=torch.int32), 1)


def _ranked_labels(labels: Any, hits: int) -> tuple[Any, Any]:
    ordered, order = torch.from_numpy(np.append(NOISE, labels).clip(NOISE)).sort()
    is_new = ordered.diff() > 0
    rank = torch.empty_like(order).scatter_(0, order, starts_of(is_new) - 1)
    return ordered[1:][is_new].numpy(), rank[1:].numpy()


def _refused(cause: str) -> GyrotrackError:
    return _Unsuited(f"{cause} (the option force answers anyway)")


def _far_from_layers(detector: Any, points: np.ndarray, far: float) -> GyrotrackError:
    return _refused(
        f"{far / len(points):.0%} of the hits lie far from anything that the model has seen: give x, y and z in mm "
        "from the detector's centre, or train a model for this detector"
    )


def _no_remedy(*_: Any) -> None:
    """Guessing at another unit or order of the coordinates only changes the message."""


def _usual_remedy(*_: Any) -> str:
    return "check the coordinates' origin, order and unit, or train a model for this detector"


# What takes tables and batches from Python, and what words a refusal for it, with the library's own in its place.
_REPLACEMENTS: dict[Any, Any] = {
    as_points: _as_doubles,
    arguments.checked_labels: _ranked_labels,
    batches._batches: _only_batch,
    BatchPoints.of.__func__: _points_of_one_event,  # type: ignore[attr-defined]
    rules.refused: _refused,
    inputs._far_from_layers: _far_from_layers,
    inputs.misreading: _no_remedy,
    general._misreading: _usual_remedy,
}
