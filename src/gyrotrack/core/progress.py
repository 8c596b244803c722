"""How long jobs tell their caller what they are doing."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """A silent listener. The command passes a subclass that draws bars."""

    def track(self, items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
        """Pass `items` through, counting them against `total` (or their length)."""
        return items

    def say(self, text: str) -> None:
        """Report one line that is worth keeping."""


SILENT = Progress()
