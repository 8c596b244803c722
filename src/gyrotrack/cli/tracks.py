"""`gyrotrack tracks ...`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.options import AsJson, Device, Overwrite, Seed, Threads

app = typer.Typer(help="Find particle tracks in detector hits.", no_args_is_help=True)


@app.command()
def find(
    inputs: Annotated[
        list[Path], typer.Argument(help="TrackML files, folders or zips; CSV or Parquet tables.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="A .csv, .csv.gz or .parquet file.")],
    model: Annotated[str, typer.Option(help="fast, accurate, or a model folder.")] = "accurate",
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the tracks of each event. Coordinates are in mm, and track 0 means no track."""
    from gyrotrack.io.discovery import checked_inputs

    files = checked_inputs(inputs, output, overwrite)  # before the seconds that torch takes to import

    from gyrotrack.tracking.files import find_tracks
    from gyrotrack.tracking.tracker import Tracker

    totals = find_tracks(Tracker.load(model, device, threads), files, output, Bars())
    say(f"{output}: " + ", ".join(f"{count:,} {name}" for name, count in totals.items()))


@app.command()
def score(
    truth: Annotated[Path, typer.Argument(help="TrackML truth, or a table that labels some or all hits.")],
    result: Annotated[Path, typer.Argument(help="A table with hit_id and track_id, such as find writes.")],
    as_json: AsJson = False,
) -> None:
    """Print the TrackML score, efficiency, fake rate and duplicate rate."""
    from gyrotrack.tracking.scoring import score_tracks

    show(score_tracks([truth], result, Bars()), as_json)


@app.command()
def train(
    data: Annotated[
        list[Path], typer.Argument(help="TrackML events with truth, or tables with particle_id.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    preset: Annotated[str, typer.Option(help="fast, accurate, or a TOML file.")] = "accurate",
    seed: Seed = 0,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a tracker for your detector. After a kill, the same command carries on."""
    from gyrotrack.tracking.learning.train import train_tracker

    train_tracker(
        data, output, preset, seed=seed, device=device, threads=threads, overwrite=overwrite, progress=Bars()
    )
    say(f"{output}: model written")


@app.command()
def simulate(
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the TrackML files.")],
    events: Annotated[int, typer.Option(min=1, help="How many events.")] = 1,
    pileup: Annotated[float, typer.Option(min=0, max=3000, help="Mean number of extra collisions.")] = 200,
    beam_length: Annotated[float, typer.Option(min=0, max=300, help="The beam's σz in mm.")] = 55,
    inefficiency: Annotated[float, typer.Option(min=0, max=1, help="Share of hits that are lost.")] = 0,
    dead_modules: Annotated[float, typer.Option(min=0, max=1, help="Share of modules that are dead.")] = 0,
    field: Annotated[
        float, typer.Option(min=-6, max=6, help="The solenoid's field in T, with its sign.")
    ] = 2,
    material: Annotated[float, typer.Option(min=0.1, max=10, help="A factor on every thickness.")] = 1,
    misalignment: Annotated[
        float, typer.Option(min=0, max=10, help="Spread of the layers' shifts in mm.")
    ] = 0,
    first_event: Annotated[int, typer.Option(min=0, help="Number of the first event.")] = 0,
    seed: Seed = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled events with Pythia 8 and ACTS Fatras."""
    from gyrotrack.tracking.simulation.events import Conditions, simulate

    conditions = Conditions(
        pileup, beam_length, inefficiency, dead_modules, seed, field, material, misalignment
    )
    numbers = range(first_event, first_event + events)
    hits = simulate(output, numbers, conditions, workers=threads, overwrite=overwrite, progress=Bars())
    say(f"{output}: {events} events, {hits} hits")
