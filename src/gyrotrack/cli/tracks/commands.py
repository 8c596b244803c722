"""`gyrotrack tracks ...`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, say_totals, show
from gyrotrack.cli.options import (
    AsJson,
    Device,
    Field,
    Force,
    Overwrite,
    Processes,
    Seed,
    Table,
    Threads,
    TrackerModel,
    Unchecked,
    grouped,
)
from gyrotrack.cli.tracks import adapt as tracks_adapt
from gyrotrack.cli.tracks import export as tracks_export
from gyrotrack.cli.tracks import report as tracks_report
from gyrotrack.cli.tracks import toy as tracks_toy
from gyrotrack.cli.tracks import vertices as tracks_vertices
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

app = typer.Typer(no_args_is_help=True)

Inputs = Annotated[
    list[Path], typer.Argument(help="TrackML, ACTS or ColliderML files, or any tables; folders or archives.")
]
Result = Annotated[Path, typer.Argument(help="A table with hit_id and track_id, such as find writes.")]
ColliderML = Annotated[
    Path | None,
    typer.Option(help="Also write the fitted tracks to this .parquet file, as ColliderML's table."),
]


@app.command()
@grouped
def find(
    inputs: Inputs,
    output: Table,
    model: TrackerModel = "accurate",
    fit: Annotated[bool, typer.Option("--fit", help="Also write a row per track, to <name>-fits.")] = False,
    shared_hits: Annotated[
        bool, typer.Option("--shared-hits", help="List each hit under every track that has it.")
    ] = False,
    colliderml: ColliderML = None,
    field: Field = None,
    force: Force = False,
    names: Names = AS_GIVEN,
    execution: Execution = HERE,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the tracks of each event; track 0 means no track. After a kill, the same command carries on."""
    from gyrotrack.tracking.jobs import find_tracks, track_outputs

    totals = find_tracks(
        model,
        inputs,
        output,
        fit=fit,
        shared_hits=shared_hits,
        colliderml=colliderml,
        field_tesla=field,
        force=force,
        names=names,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    tables = map(execution.file, track_outputs(output, fit, colliderml))
    say_totals(" and ".join(map(str, tables)), totals)


@app.command()
@grouped
def fit(
    inputs: Inputs,
    result: Result,
    output: Table,
    model: Annotated[
        str | None,
        typer.Option(
            help="fast, accurate, thorough, odd, or a model folder.", show_default="the one that found them"
        ),
    ] = None,
    mass: Annotated[
        float | None,
        typer.Option(help="The mass in GeV that every track is taken to have.", show_default="the pion's"),
    ] = None,
    details: Annotated[
        bool,
        typer.Option(
            "--details", help="Also count holes and outliers, and write each hit to <name>-residuals."
        ),
    ] = False,
    colliderml: ColliderML = None,
    field: Annotated[
        float | None,
        typer.Option(
            help="The central field along z in tesla, with its sign.", show_default="as find assumed"
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also fit events that the model or the result does not suit.")
    ] = False,
    names: Names = AS_GIVEN,
    execution: Execution = HERE,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit each track of a result: its charge, momentum and perigee. After a kill, the same command carries on."""
    from gyrotrack.tracking.jobs import fit_tracks

    totals = fit_tracks(
        inputs,
        result,
        output,
        model,
        details=details,
        mass_gev=mass,
        colliderml=colliderml,
        field_tesla=field,
        force=force,
        names=names,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    say_totals(execution.file(output), totals)


@app.command()
@grouped
def score(
    truth: Annotated[
        Path, typer.Argument(help="Events with truth, or a table that labels some or all hits.")
    ],
    result: Result,
    purity: Purity = None,
    min_hits: MinHits = None,
    min_track_hits: MinTrackHits = None,
    select: Select = None,
    categories: Categories = None,
    particles: ParticleFiles = None,
    histograms: Annotated[
        Path | None, typer.Option(help="Write the rates in bins to this .csv or .parquet file.")
    ] = None,
    overwrite: Overwrite = False,
    force: Unchecked = False,
    names: Names = AS_GIVEN,
    as_json: AsJson = False,
) -> None:
    """Print the TrackML score, efficiency, fake rate and duplicate rate, or an experiment's own figures."""
    from gyrotrack.tracking.evaluation.scoring import score_tracks

    figures = score_tracks(
        truth,
        result,
        Bars(),
        names,
        rules=scoring_rules(purity, min_hits, min_track_hits, select, categories),
        particles=particles or (),
        histograms=histograms,
        overwrite=overwrite,
        force=force,
    )
    if not as_json:
        for category, own in figures.pop("categories", {}).items():
            figures |= {f"{category}: {name}": value for name, value in own.items()}
    show(figures, as_json)


@app.command()
@grouped
def train(
    data: Annotated[list[Path], typer.Argument(help="Events with truth, or tables with particle_id.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    preset: Annotated[
        str | None, typer.Option(help="fast, accurate, thorough, or a TOML file.", show_default="accurate")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this tracker, by name or folder.")
    ] = None,
    inputs: Annotated[str, typer.Option(help="Further columns for the networks to see, with commas.")] = "",
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    processes: Processes = 1,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: Annotated[
        bool, typer.Option("--force", help="Try a detector that is out of reach, and keep a useless model.")
    ] = False,
) -> None:
    """Train a tracker for your detector. After a kill, the same command carries on."""
    from gyrotrack.tracking.training.train import train_tracker

    train_tracker(
        data,
        output,
        preset,
        start_from=start_from,
        inputs=inputs,
        names=names,
        seed=seed,
        processes=processes,
        device=device,
        threads=threads,
        overwrite=overwrite,
        force=force,
        progress=Bars(),
    )
    say(f"{output}: model written")


@app.command()
@grouped
def train_fit(
    data: Annotated[list[Path], typer.Argument(help="Events with truth and the particles' momenta.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    model: TrackerModel = "accurate",
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model's fit again: its field, material, errors and probabilities. Its search stays as it is."""
    from gyrotrack.tracking.training import refit

    refit.train_fit(
        data, output, model, names=names, seed=seed, threads=threads, overwrite=overwrite, progress=Bars()
    )
    say(f"{output}: model written")


@app.command()
@grouped
def reference(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    model: TrackerModel = "accurate",
    names: Names = AS_GIVEN,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Show a model events that it tracks well, so that it can refuse others. Its weights stay as they are."""
    from gyrotrack.tracking.guard.jobs import save_with_reference
    from gyrotrack.tracking.tracker import Tracker

    save_with_reference(Tracker.load(model, device, threads), inputs, output, names, overwrite, Bars())
    say(f"{output}: model written")


@app.command()
@grouped
def simulate(
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the TrackML files.")],
    events: Annotated[int, typer.Option(min=1, help="How many events.")] = 1,
    geometry: Annotated[
        Path | None, typer.Option(help="A table of modules, or ACTS's JSON. By default TrackML's detector.")
    ] = None,
    setup: Annotated[
        str | None, typer.Option(help="That geometry's beam, field and sensors: odd, or a TOML file.")
    ] = None,
    pileup: Annotated[float, typer.Option(min=0, help="Mean number of extra collisions.")] = 200,
    beam_length: Annotated[float, typer.Option(min=0, max=300, help="The beam's σz in mm.")] = 55,
    inefficiency: Annotated[float, typer.Option(min=0, max=1, help="Share of hits that are lost.")] = 0,
    dead_modules: Annotated[float, typer.Option(min=0, max=1, help="Share of modules that are dead.")] = 0,
    field: Annotated[float, typer.Option(min=-6, max=6, help="The central field in T, with its sign.")] = 2,
    material: Annotated[float, typer.Option(min=0.1, max=10, help="A factor on every thickness.")] = 1,
    misalignment: Annotated[
        float, typer.Option(min=0, max=10, help="Standard deviation of the layers' shifts in mm.")
    ] = 0,
    hard_particles: Annotated[
        str, typer.Option(help="Any of jets, electrons, decays and cosmics to add, with commas.")
    ] = "",
    first_event: Annotated[int, typer.Option(min=0, help="Number of the first event.")] = 0,
    seed: Seed = 0,
    execution: Execution = HERE,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled events in TrackML's detector or in yours. After a kill, the same command carries on."""
    from gyrotrack.tracking.simulation.jobs import simulate_events
    from gyrotrack.tracking.simulation.samples import Conditions

    kinds = tuple(hard_particles.replace(",", " ").split())
    conditions = Conditions(
        pileup,
        beam_length,
        inefficiency,
        dead_modules,
        seed,
        field,
        material,
        misalignment,
        hard_particles=kinds,
        geometry=geometry,
        setup=setup,
    )
    numbers = range(first_event, first_event + events)
    where = execution.on(threads).keywords()
    say_totals(
        output, simulate_events(output, numbers, conditions, overwrite=overwrite, progress=Bars(), **where)
    )


for command in (
    tracks_toy.toy,
    tracks_adapt.adapt,
    tracks_report.report,
    tracks_vertices.vertices,
    tracks_vertices.train_vertices,
    tracks_export.export,
):
    app.command()(command)
