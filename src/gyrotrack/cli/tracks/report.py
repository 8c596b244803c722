"""`gyrotrack tracks report`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say
from gyrotrack.cli.options import Field, Force, Overwrite, Threads, grouped
from gyrotrack.cli.tracks.rules import (
    Categories,
    MinHits,
    MinTrackHits,
    ParticleFiles,
    Purity,
    Select,
    scoring_rules,
)
from gyrotrack.io.names import AS_GIVEN, Names


@grouped
def report(
    inputs: Annotated[list[Path], typer.Argument(help="The events, as given to find.")],
    result: Annotated[Path, typer.Argument(help="A table with hit_id and track_id, such as find writes.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the page and its plots.")],
    model: Annotated[
        str,
        typer.Option(
            help="What fits the tracks: a shipped model, a folder, or auto for the one that found them."
        ),
    ] = "auto",
    field: Field = None,
    fit: Annotated[bool, typer.Option(help="Fit the tracks. Without, any detector will do.")] = True,
    truth: Annotated[
        list[Path] | None,
        typer.Option(
            help="Labels for some or all hits; can be repeated.", show_default="those with the hits"
        ),
    ] = None,
    event: Annotated[int | None, typer.Option(help="The event to display.", show_default="the first")] = None,
    purity: Purity = None,
    min_hits: MinHits = None,
    min_track_hits: MinTrackHits = None,
    select: Select = None,
    categories: Categories = None,
    particles: ParticleFiles = None,
    names: Names = AS_GIVEN,
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: Force = False,
) -> None:
    """Write a page with efficiencies, fake rates, resolutions and a 3D event display."""
    from gyrotrack.reports.tracks.report import report_tracks

    page = report_tracks(
        inputs,
        result,
        output,
        model if fit else None,
        truth=truth or (),
        particles=particles or (),
        rules=scoring_rules(purity, min_hits, min_track_hits, select, categories),
        event=event,
        field_tesla=field,
        names=names,
        threads=threads,
        overwrite=overwrite,
        force=force,
        progress=Bars(),
    )
    say(f"{page}: report written")
