"""`gyrotrack tracks toy`"""

from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say_totals
from gyrotrack.cli.options import Overwrite, Seed, Table


def toy(
    detector: Annotated[str, typer.Argument(help="telescope, dipole, tpc or five-layers.")],
    output: Table,
    events: Annotated[int, typer.Option(min=1, help="How many events.")] = 300,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled events in a small toy detector, to try training on."""
    from gyrotrack.tracking.toys.events import simulate_toy

    say_totals(output, simulate_toy(detector, output, events, seed, overwrite=overwrite, progress=Bars()))
