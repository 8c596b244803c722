"""`gyrotrack tracks vertices` and `train-vertices`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, say_totals
from gyrotrack.cli.options import Device, Force, Overwrite, Seed, Table, Threads, grouped, listed
from gyrotrack.core.errors import error_context
from gyrotrack.io.names import AS_GIVEN, Names


@grouped
def vertices(
    fits: Annotated[Path, typer.Argument(help="A row for each track, such as fit writes.")],
    output: Table,
    per_vertex: Annotated[
        Path | None, typer.Option(help="Also write a row for each vertex to this file.")
    ] = None,
    secondary: Annotated[
        bool,
        typer.Option("--secondary", help="Also write two-track decays and conversions, to <name>-secondary."),
    ] = False,
    field: Annotated[
        float | None, typer.Option(help="The fits' field along z in tesla.", show_default="as they record it")
    ] = None,
    model: Annotated[str, typer.Option(help="collisions, or a folder from train-vertices.")] = "collisions",
    beam_width: Annotated[
        float | None, typer.Option(help="The beam's σx and σy in mm.", show_default="from the tracks")
    ] = None,
    beam: Annotated[
        str | None,
        typer.Option(metavar="X,Y", help="The beam's position in mm.", show_default="from the tracks"),
    ] = None,
    force: Force = False,
    execution: Execution = HERE,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Group fitted tracks into collisions, and give each track its vertex's position. Vertex 0 means none."""
    with error_context(f"--beam {beam}: expected two numbers, as in 0.1,-0.2", ValueError):
        beam_mm = None if beam is None else list(map(float, listed(beam)))
    from gyrotrack.tracking.vertices.jobs import find_vertices

    totals = find_vertices(
        model,
        fits,
        output,
        per_vertex=per_vertex,
        secondary=secondary,
        field_tesla=field,
        beam_width_mm=beam_width,
        beam_mm=beam_mm,
        force=force,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    say_totals(execution.file(output), totals)


@grouped
def train_vertices(
    data: Annotated[
        list[Path], typer.Argument(help="Events with truth, and TrackML's or ACTS's particle ids.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    tracker: Annotated[str, typer.Option(help="The model that finds and fits their tracks.")] = "fast",
    preset: Annotated[
        str, typer.Option(help="collisions, or a TOML file with the same inputs.")
    ] = "collisions",
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: Annotated[bool, typer.Option("--force", help="Write the model even if it is useless.")] = False,
) -> None:
    """Train a vertex finder for your detector and beam. After a kill, the same command carries on."""
    from gyrotrack.tracking.training.vertices import train_vertexer

    train_vertexer(
        data,
        output,
        tracker,
        preset,
        names=names,
        seed=seed,
        device=device,
        threads=threads,
        overwrite=overwrite,
        force=force,
        progress=Bars(),
    )
    say(f"{output}: model written")
