"""What Python callers pass where the command has a parser."""

import os
from collections.abc import Iterable
from typing import Any

from gyrotrack.core.errors import GyrotrackError


def as_list(given: Any) -> list[Any]:
    """Names or numbers as a list. A text is split at commas, as on the command line, and not into its letters."""
    if given is None:
        return []
    if isinstance(given, str):
        return [part.strip() for part in given.split(",") if part.strip()]
    return list(given) if isinstance(given, Iterable) else [given]


def as_paths(given: Any) -> list[Any]:
    """One path or several, as a list."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def check_seed(seed: int) -> None:
    if seed < 0:
        raise GyrotrackError(f"the seed is {seed}; give a whole number from 0 up")
