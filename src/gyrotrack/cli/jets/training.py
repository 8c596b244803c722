"""`gyrotrack jets train` and `gyrotrack jets scan`."""

from functools import partial
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets.options import (
    Background,
    Classes,
    Data,
    Decorrelate,
    Folder,
    ParticleId,
    Particles,
    Preset,
    Seeds,
    Steps,
    show_table,
)
from gyrotrack.cli.options import AsJson, Device, Overwrite, Processes, Seed, Threads, grouped, listed
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import AS_GIVEN, Names

_SUMMARY_COLUMNS = ("accuracy", "lowest", "median", "highest")
_FRONT_COLUMNS = (
    "parameters",
    "latency_us",
    "accuracy",
    "on_front",
    "flat_geometry",
    "flat_latency_us",
    "flat_accuracy",
)


@grouped
def train(
    data: Data,
    output: Folder,
    signal: Annotated[str | None, typer.Option(help="A class such as H4q, or several with commas.")] = None,
    background: Annotated[
        str | None, typer.Option(help="The class that signals are told from.", show_default="QCD")
    ] = None,
    classes: Classes = None,
    geometry: Annotated[
        str | None, typer.Option(help="Such as H4 or H4xS2xR2.", show_default="the preset's")
    ] = None,
    jet_geometry: Annotated[
        str | None, typer.Option(help="A jet-level space such as H4, or none.", show_default="the preset's")
    ] = None,
    preset: Preset = "default",
    seeds: Seeds = None,
    steps: Steps = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    decorrelate: Decorrelate = None,
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    device: Device = "auto",
    processes: Processes = 1,
    threads: Threads = None,
    force: Annotated[
        bool, typer.Option("--force", help="Take jets that seem not to be in GeV, and keep a useless tagger.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Train a tagger on labelled jets. Run it again to resume."""
    if signal and classes:
        raise GyrotrackError("give --signal or --classes, not both")
    from gyrotrack.jets.analysis.metrics import BACKGROUND
    from gyrotrack.jets.settings import TaggerSettings
    from gyrotrack.jets.training.train import train_tagger
    from gyrotrack.kernels.launch import announcing_compilation
    from gyrotrack.training.distributed import run_distributed

    settings = TaggerSettings.choose(
        preset,
        geometry=geometry,
        jet_geometry=jet_geometry,
        seeds=seeds,
        steps=steps,
        particles=particles,
        particle_id=particle_id,
        decorrelate=decorrelate,
    )
    trainer = partial(
        train_tagger,
        data,
        [background or BACKGROUND, *listed(signal)] if signal else listed(classes),
        settings,
        output=output,
        background=background,
        names=names,
        seed=seed,
        force=force,
        overwrite=overwrite,
    )
    with announcing_compilation(Bars()):
        tagger = run_distributed(trainer, processes, device, threads, Bars())
    record = tagger.card.training
    accuracies = record["validation_accuracy_by_seed"]
    say(f"validation accuracy over the seeds: {min(accuracies):.4f} to {max(accuracies):.4f}")
    say(f"kept seed {record['chosen_seed']} at step {record['chosen_step']}. On test jets:")
    show(record["test"], as_json)


@grouped
def scan(
    data: Data,
    output: Folder,
    signal: Annotated[str, typer.Option(help="A class, or several with commas to scan each in turn.")],
    background: Background = "QCD",
    geometries: Annotated[
        str, typer.Option(help="Families such as RxH, or signatures such as R2xH6.")
    ] = "R,H,RxR,HxH,RxH,RxS,HxS",
    dimensions: Annotated[
        str | None, typer.Option(help="Each family's total dimensions.", show_default="2,4,8,16,32")
    ] = None,
    jet_geometry: Annotated[
        str | None,
        typer.Option(help="Jet-level spaces to try, such as none,R4,H4.", show_default="the preset's"),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=1, help="Search among models of at most this many parameters.")
    ] = None,
    preset: Preset = "default",
    seeds: Seeds = None,
    steps: Steps = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    decorrelate: Decorrelate = None,
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    device: Device = "auto",
    execution: Execution = HERE,
    force: Annotated[bool, typer.Option("--force", help="Take jets that seem not to be in GeV.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare geometries over dimensions and seeds. Run it again to resume."""
    from gyrotrack.jets.scan.run import scan_geometries
    from gyrotrack.jets.settings import TaggerSettings

    settings = TaggerSettings.choose(
        preset,
        seeds=seeds,
        steps=steps,
        particles=particles,
        particle_id=particle_id,
        decorrelate=decorrelate,
    )
    rows = scan_geometries(
        data,
        output,
        signal,
        geometries,
        dimensions,
        settings,
        jet_geometries=listed(jet_geometry),
        budget=budget,
        background=background,
        names=names,
        seed=seed,
        device=device,
        workers=execution.workers,
        shard=execution.shard and f"{execution.shard.number}/{execution.shard.total}",
        scheduler=execution.scheduler,
        force=force,
        overwrite=overwrite,
        progress=Bars(),
    )
    if rows:
        figures = _FRONT_COLUMNS if budget else _SUMMARY_COLUMNS
        show_table(rows, ["signal", "geometry", *figures, "gap", "margin", "verdict"])
