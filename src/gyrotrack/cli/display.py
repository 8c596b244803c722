"""Progress bars on standard error, and results on standard output."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from gyrotrack.core.progress import Progress

T = TypeVar("T")


LOG_SECONDS = 30  # between lines of progress where there is no terminal


def _printable(text: str) -> str:
    """Control characters in users' names are spelt out, not sent to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """One line on standard error."""
    print(_printable(text), file=sys.stderr, flush=True)


class Bars(Progress):
    """Draws a bar on a terminal, and in a log file prints a line every half minute."""

    def track(self, items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
        from operator import length_hint
        from time import monotonic

        from rich import progress
        from rich.console import Console

        total = total or length_hint(items) or None
        console = Console(stderr=True)
        logged_at = monotonic()
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        ) as bar:
            task = bar.add_task(label, total=total)
            for done, item in enumerate(items, 1):
                yield item
                bar.advance(task)
                if not console.is_terminal and monotonic() - logged_at > LOG_SECONDS:
                    say(f"{label}: {done}" + (f" of {total}" if total else ""))
                    logged_at = monotonic()

    def say(self, text: str) -> None:
        say(text)


def say_totals(output: object, totals: Mapping[str, int]) -> None:
    say(f"{output}: " + (", ".join(f"{count:,} {name}" for name, count in totals.items()) or "no rows"))


def show(figures: Mapping[str, object], as_json: bool) -> None:
    """Print named figures as one JSON object, or one to a line."""
    if as_json:
        print(json.dumps(figures))
        return
    width = max(map(len, figures))
    for name, value in figures.items():
        text = f"{value:.4f}" if isinstance(value, float) else value
        print(_printable(f"{name:<{width}}  {text}"))
