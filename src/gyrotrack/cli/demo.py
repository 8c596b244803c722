"""`gyrotrack demo`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, show


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder for results and a report.")
    ] = None,
) -> None:
    """Find tracks and tag jets in small simulated samples."""
    from gyrotrack.demo import demonstrate

    gap = ""
    for title, figures in demonstrate(output, Bars()):
        print(gap + title)
        show(figures, as_json=False)
        gap = "\n"
