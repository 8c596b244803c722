"""`gyrotrack demo`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.core.errors import GyrotrackError


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new folder for results and a report.")
    ] = None,
) -> None:
    """Find tracks and tag jets in small simulated samples."""
    if output and (output.is_file() or any(output.glob("*"))):
        raise GyrotrackError(f"{output}: already exists; choose a new folder")
    from gyrotrack.jets.demo import DEMO_JETS, DEMO_MODELS, tag_demo_jets
    from gyrotrack.tracking.demo import EVENT, run_demo

    print("Tracks")
    show(run_demo(output, Bars()), False)
    print("\nJets")
    show(tag_demo_jets(output), False)
    if output:
        from gyrotrack.reports.jets import report_jets
        from gyrotrack.reports.tracks.report import report_tracks

        say(f"wrote {report_tracks(EVENT, output / 'tracks.csv', output / 'tracks-report')}")
        say(f"wrote {report_jets([DEMO_JETS], output / 'report', DEMO_MODELS, progress=Bars())}")
