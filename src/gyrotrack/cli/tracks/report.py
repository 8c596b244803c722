"""`gyrotrack tracks report`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say
from gyrotrack.cli.options import Overwrite, Threads, grouped
from gyrotrack.io.names import AS_GIVEN, Names


@grouped
def report(
    inputs: Annotated[list[Path], typer.Argument(help="The events, as given to find.")],
    result: Annotated[Path, typer.Argument(help="A table with hit_id and track_id, such as find writes.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the page and its plots.")],
    model: Annotated[
        str, typer.Option(help="What fits the tracks: a shipped model or a folder.")
    ] = "accurate",
    fit: Annotated[bool, typer.Option(help="Fit the tracks. Without, any detector will do.")] = True,
    truth: Annotated[
        list[Path] | None,
        typer.Option(
            help="Labels for some or all hits; can be repeated.", show_default="those with the hits"
        ),
    ] = None,
    event: Annotated[int | None, typer.Option(help="The event to display.", show_default="the first")] = None,
    names: Names = AS_GIVEN,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a page with efficiencies, fake rates, resolutions and a 3D event display."""
    from gyrotrack.io.hits import COLUMNS
    from gyrotrack.reports.tracks.report import report_tracks

    names.check(COLUMNS)
    page = report_tracks(
        inputs,
        result,
        output,
        model if fit else None,
        truth=truth or (),
        event=event,
        names=names,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
    )
    say(f"{page}: report written")
