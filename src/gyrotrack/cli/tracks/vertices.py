"""`gyrotrack tracks vertices` and `train-vertices`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, say_totals
from gyrotrack.cli.options import Device, Overwrite, Seed, Table, Threads, grouped
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import AS_GIVEN, Names


def vertices(
    fits: Annotated[Path, typer.Argument(help="A row for each track, such as fit writes.")],
    output: Table,
    per_vertex: Annotated[
        Path | None, typer.Option(help="Also write a row for each vertex to this file.")
    ] = None,
    model: Annotated[str, typer.Option(help="collisions, or a folder from train-vertices.")] = "collisions",
    beam_width: Annotated[float, typer.Option(min=1e-4, max=10, help="The beam's σx and σy in mm.")] = 0.015,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Group fitted tracks into collisions, and give each track its vertex's position. Vertex 0 means none."""
    from gyrotrack.io.discovery import check_output
    from gyrotrack.io.table.shards import whole_or_shards

    if per_vertex and per_vertex.resolve() == output.resolve():
        raise GyrotrackError(f"{output}: is named for both tables; give --per-vertex another file")
    for table in filter(None, (output, per_vertex)):
        check_output(table, whole_or_shards(fits), overwrite)

    from gyrotrack.tracking.vertices.jobs import find_vertices
    from gyrotrack.tracking.vertices.vertexer import Vertexer

    vertexer = Vertexer.load(model, device, threads)
    say_totals(output, find_vertices(vertexer, fits, output, per_vertex, beam_width, Bars()))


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
    from gyrotrack.io.hits import COLUMNS
    from gyrotrack.tracking.training.vertices import train_vertexer

    names.check(COLUMNS)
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
