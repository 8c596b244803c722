"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class GyrotrackError(ValueError):
    """Bad input or settings. The message says what was found, where, and what would work."""


@contextmanager
def blame(source: object, *kinds: type[BaseException], ours: bool = True) -> Iterator[None]:
    """Re-raise errors of `kinds`, and by default `ours` too, as one line that starts with `source`."""
    caught: tuple[type[BaseException], ...] = (GyrotrackError, *kinds) if ours else kinds
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise GyrotrackError(f"{source}: {' '.join(cause.split())}") from error


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the install command, unless all of an optional extra's `modules` are there."""
    for module in modules:
        if find_spec(module) is None:
            raise GyrotrackError(
                f"this needs {module}, which is not installed; "
                f'run pip install ".[{extra}]" in the gyrotrack folder'
            )
