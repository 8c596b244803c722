"""`gyrotrack clusters ...`"""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, say_totals, show
from gyrotrack.cli.options import (
    AsJson,
    Device,
    Force,
    Overwrite,
    Processes,
    Seed,
    Table,
    Threads,
    Unchecked,
    grouped,
)
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import AS_GIVEN, Names

app = typer.Typer(no_args_is_help=True)

Tables = Annotated[list[Path], typer.Argument(help="Tables, or TrackML or ACTS files; folders or archives.")]
Model = Annotated[
    str,
    typer.Option(
        help="A model folder, FOLDER:TASK, or tracks, calorimeter, particle-flow, vertices or decays."
    ),
]
Application = Annotated[str, typer.Argument(help="calorimeter, particle-flow, vertices or decays.")]
Event = Annotated[str, typer.Option(help="The column of event numbers. Without it, a file is one event.")]
Label = Annotated[str, typer.Option(help="The column of true clusters: any integers or strings.")]
Noise = Annotated[str, typer.Option(help="The label of points that are in no cluster.")]
Weight = Annotated[
    str, typer.Option(help="The column of weights in the score. Without it, points count alike.")
]
Steps = Annotated[int | None, typer.Option(min=1, help="Train this many steps.", show_default="the preset's")]
Minutes = Annotated[float | None, typer.Option(min=0.001, help="Train the networks this long.")]
KeepUseless = Annotated[bool, typer.Option("--force", help="Keep the model even if it is useless.")]
Pileup = Annotated[
    float | None,
    typer.Option(min=0.001, help="First thin the events to this pile-up, as the model's training did."),
]


@app.command()
@grouped
def train(
    data: Tables,
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    preset: Annotated[
        str,
        typer.Option(
            help="default, paper, tracks, calorimeter, particle-flow, vertices, decays, or a TOML file."
        ),
    ] = "default",
    coordinates: Annotated[str | None, typer.Option(help="Columns that place a point, as in x,y,z.")] = None,
    features: Annotated[str | None, typer.Option(help="Columns that describe it further.")] = None,
    optional: Annotated[str | None, typer.Option(help="Features that only some kinds of point have.")] = None,
    momentum: Annotated[
        str | None, typer.Option(help="Columns px,py,pz,energy, for Lorentz invariants.")
    ] = None,
    rotation: Annotated[
        str | None, typer.Option(help="Two coordinates whose plane may turn, as in x,y.")
    ] = None,
    mirrors: Annotated[str | None, typer.Option(help="Coordinates that may each change sign.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(help="A property of clusters to learn too, as in energy or pdg_id=class; repeatable."),
    ] = None,
    event: Event = "event_id",
    label: Label = "label",
    noise: Noise = "-1",
    weight: Weight = "weight",
    names: Names = AS_GIVEN,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model, by name or folder.")
    ] = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Seed = 0,
    processes: Processes = 1,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: KeepUseless = False,
) -> None:
    """Train on labelled clouds. After a kill, the same command carries on."""
    from gyrotrack.clustering.train_files import train_clusterer

    train_clusterer(
        data,
        output,
        preset,
        coordinates=coordinates,
        features=features,
        optional=optional,
        momentum=momentum,
        rotation=rotation,
        mirrors=mirrors,
        targets=",".join(target or ()),
        event=event,
        label=label,
        noise=noise,
        weight=weight,
        names=names,
        start_from=start_from,
        steps=steps,
        minutes=minutes,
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
def train_tasks(
    tasks: Annotated[
        list[str],
        typer.Argument(
            metavar="PRESET=DATA...", help="Each task's preset, which names its columns, and its files."
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    event: Event = "event_id",
    label: Label = "label",
    noise: Noise = "-1",
    weight: Weight = "weight",
    names: Names = AS_GIVEN,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Seed = 0,
    processes: Processes = 1,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    force: KeepUseless = False,
) -> None:
    """Train one model on several tasks, whose columns may differ. After a kill, the same command carries on."""
    from gyrotrack.clustering.train_tasks import train_cluster_tasks

    files: dict[str, list[Path]] = {}
    for task in tasks:
        preset, _, data = task.partition("=")
        if not (preset and data):
            raise GyrotrackError(f"{task}: a task is PRESET=DATA, as in calorimeter=cells.parquet")
        files.setdefault(preset, []).append(Path(data).expanduser())
    trained = train_cluster_tasks(
        files,
        output,
        event=event,
        label=label,
        noise=noise,
        weight=weight,
        names=names,
        steps=steps,
        minutes=minutes,
        seed=seed,
        processes=processes,
        device=device,
        threads=threads,
        overwrite=overwrite,
        force=force,
        progress=Bars(),
    )
    say(f"{output}: model written; use it as {', '.join(f'{output}:{name}' for name in trained)}")


@app.command()
@grouped
def find(
    inputs: Tables,
    output: Table,
    model: Model,
    details: Annotated[
        bool,
        typer.Option(
            "--details",
            help="Also write properties and anomaly scores, to <name>-clusters and <name>-events.",
        ),
    ] = False,
    event: Event = "event_id",
    force: Force = False,
    names: Names = AS_GIVEN,
    execution: Execution = HERE,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the clusters of each event; cluster -1 is noise. After a kill, the same command carries on."""
    from gyrotrack.clustering.jobs import cluster_outputs, find_clusters

    totals = find_clusters(
        model,
        inputs,
        output,
        details=details,
        event=event,
        force=force,
        names=names,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    say_totals(", ".join(str(execution.file(table)) for table in cluster_outputs(output, details)), totals)


@app.command()
@grouped
def reference(
    inputs: Tables,
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the model.")],
    model: Model,
    event: Event = "event_id",
    names: Names = AS_GIVEN,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Show a model ordinary events, with no labels, against which to measure anomalies. Its weights stay."""
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.clustering.jobs import save_with_reference
    from gyrotrack.io.clouds import Layout

    clusterer = Clusterer.load(model, device, threads)
    save_with_reference(clusterer, inputs, output, Layout(event, names=names), overwrite, Bars())
    say(f"{output}: model written")


@app.command()
@grouped
def score(
    truth: Annotated[Path, typer.Argument(help="The labelled table, or TrackML events.")],
    result: Annotated[Path, typer.Argument(help="A table such as find writes.")],
    event: Event = "event_id",
    label: Label = "label",
    noise: Noise = "-1",
    weight: Weight = "weight",
    names: Names = AS_GIVEN,
    force: Unchecked = False,
    as_json: AsJson = False,
) -> None:
    """Print the double majority score, efficiency, fake rate and duplicate rate."""
    from gyrotrack.clustering.jobs import score_clusters
    from gyrotrack.io.clouds import Layout

    layout = Layout(event, label, noise, weight, names)
    show(score_clusters(truth, result, layout, Bars(), force=force), as_json)


@app.command()
@grouped
def edges(
    data: Tables,
    model: Model,
    pileup: Pileup = None,
    event: Event = "event_id",
    label: Label = "label",
    noise: Noise = "-1",
    names: Names = AS_GIVEN,
    as_json: AsJson = False,
) -> None:
    """Print how well a model's starting graph holds the true edges of labelled clouds."""
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.clustering.evaluation import graph_table, read_thinned
    from gyrotrack.io.clouds import Layout

    clusterer = Clusterer.load(model, "cpu")
    clouds = read_thinned(clusterer, data, Layout(event, label, noise, names=names), pileup, Bars())
    show(graph_table(clusterer, Bars().track(clouds, "events")), as_json)


@app.command()
@grouped
def report(
    data: Tables,
    output: Annotated[Path, typer.Option("-o", "--output", help="Folder for the page and its plots.")],
    model: Model,
    pileup: Pileup = None,
    event: Event = "event_id",
    label: Label = "label",
    noise: Noise = "-1",
    weight: Weight = "weight",
    names: Names = AS_GIVEN,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Plot how a model learnt, its voxels, and how it does on labelled clouds."""
    from gyrotrack.clustering.clusterer import Clusterer
    from gyrotrack.io.clouds import Layout
    from gyrotrack.reports.clusters import write_report

    layout = Layout(event, label, noise, weight, names)
    write_report(Clusterer.load(model, device), data, layout, output, pileup, overwrite, Bars())
    say(f"{output / 'index.html'}: report written")


@app.command()
@grouped
def simulate(
    application: Application,
    output: Table,
    events: Annotated[int, typer.Option(min=1, help="How many events.")] = 1000,
    seed: Seed = 0,
    execution: Execution = HERE,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled clouds: showers, particle flow, pile-up vertices, or the decays inside jets."""
    from gyrotrack.applications.jobs import simulate_clouds

    where = execution.on(threads).keywords()
    totals = simulate_clouds(application, output, events, seed, overwrite=overwrite, progress=Bars(), **where)
    say_totals(execution.file(output), totals)


@app.command()
@grouped
def baseline(
    application: Application,
    inputs: Tables,
    output: Table,
    tune: Annotated[Path, typer.Option(help="Other labelled events, on which to choose its parameters.")],
    execution: Execution = HERE,
    overwrite: Overwrite = False,
) -> None:
    """Cluster an application's events the classical way: CLUE, track links, a vertex fit or exclusive kT."""
    from gyrotrack.applications.jobs import find_baseline

    where = execution.keywords()
    totals = find_baseline(application, inputs, output, tune, overwrite=overwrite, progress=Bars(), **where)
    say_totals(execution.file(output), totals)
