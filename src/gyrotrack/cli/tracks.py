"""`gyrotrack tracks ...`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.options import AsJson, Device, Overwrite, Seed, Threads

app = typer.Typer(help="Find particle tracks in detector hits.", no_args_is_help=True)


@app.command()
def simulate(
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the TrackML files.")],
    events: Annotated[int, typer.Option(min=1, help="How many events.")] = 1,
    pileup: Annotated[float, typer.Option(min=0, max=3000, help="Mean number of extra collisions.")] = 200,
    beam_length: Annotated[float, typer.Option(min=0, max=300, help="The beam's σz in mm.")] = 55,
    inefficiency: Annotated[float, typer.Option(min=0, max=1, help="Share of hits that are lost.")] = 0,
    dead_modules: Annotated[float, typer.Option(min=0, max=1, help="Share of modules that are dead.")] = 0,
    first_event: Annotated[int, typer.Option(min=0, help="Number of the first event.")] = 0,
    seed: Seed = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled events with Pythia 8 and ACTS Fatras."""
    from gyrotrack.tracking.simulation.events import Conditions, simulate

    conditions = Conditions(pileup, beam_length, inefficiency, dead_modules, seed)
    numbers = range(first_event, first_event + events)
    hits = simulate(output, numbers, conditions, workers=threads, overwrite=overwrite, progress=Bars())
    say(f"{output}: {events} events, {hits} hits")
