"""`gyrotrack jets train` and `gyrotrack jets scan`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets.options import (
    Background,
    Classes,
    Data,
    Decorrelate,
    Feature,
    FixedCurvature,
    Folder,
    JetFeature,
    Label,
    ParticleId,
    Particles,
    ParticleWeight,
    Preset,
    Prongs,
    Reweight,
    Seeds,
    Select,
    Steps,
    Weight,
    show_table,
)
from gyrotrack.cli.options import AsJson, Device, Overwrite, Processes, Seed, Threads, grouped, listed
from gyrotrack.io.names import AS_GIVEN, Names

HeldOut = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILES", help="A file or folder for this part; repeatable.", show_default="15% of the jets"
    ),
]
Target = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A number to estimate, with its error; repeatable.")
]
Patience = Annotated[
    int | None,
    typer.Option(min=0, metavar="STEPS", help="Stop after so long without a lower validation loss."),
]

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
    budget: Annotated[
        int | None,
        typer.Option(
            min=0, help="The trigger preset's bit operations; 0 for floats.", show_default="the preset's"
        ),
    ] = None,
    seeds: Seeds = None,
    steps: Steps = None,
    patience: Patience = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    prongs: Prongs = False,
    feature: Feature = None,
    jet_feature: JetFeature = None,
    particle_weight: ParticleWeight = None,
    fixed_curvature: FixedCurvature = False,
    decorrelate: Decorrelate = None,
    label: Label = None,
    weight: Weight = None,
    select: Select = None,
    reweight: Reweight = None,
    target: Target = None,
    validation: HeldOut = None,
    test: HeldOut = None,
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this tagger, by name or folder.")
    ] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the learning curves here as training goes.")
    ] = None,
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
    from gyrotrack.jets.analysis.metrics import BACKGROUND
    from gyrotrack.jets.analysis.truth import ClassValues, JetTruth
    from gyrotrack.jets.settings import TaggerSettings
    from gyrotrack.jets.training.train import train_tagger
    from gyrotrack.kernels.launch import announcing_compilation
    from gyrotrack.training.distributed import run_distributed

    settings = TaggerSettings.choose(
        preset,
        geometry=geometry,
        jet_geometry=jet_geometry,
        start_from=start_from,
        budget=budget,
        seeds=seeds,
        steps=steps,
        patience=patience,
        particles=particles,
        particle_id=particle_id,
        prongs=prongs,
        features=",".join(feature or ()),
        jet_features=",".join(jet_feature or ()),
        particle_weight=particle_weight,
        fixed_curvature=fixed_curvature,
        decorrelate=decorrelate,
    )
    chosen: ClassValues = classes
    if signal:
        truth, named = JetTruth.parse_pairs(background or BACKGROUND, signal, classes, label)
        chosen = {name: truth.values[name] for name in named} if truth.values else named
        background = named[0]
    trainer = partial(
        train_tagger,
        data,
        chosen,
        settings,
        output=output,
        tensorboard=tensorboard,
        background=background,
        label=label,
        weight=weight,
        select=select,
        reweight=reweight,
        target=",".join(target or ()),
        validation=validation or None,
        test=test or None,
        names=names,
        seed=seed,
        force=force,
        overwrite=overwrite,
    )
    with announcing_compilation(Bars()):
        tagger = run_distributed(trainer, processes, device, threads, Bars())
    record = tagger.card.training
    if accuracies := record["validation_accuracy_by_seed"]:
        say(f"validation accuracy over the seeds: {min(accuracies):.4f} to {max(accuracies):.4f}")
    if "bit_operations" in record:
        say(f"it takes {record['bit_operations']:,} bit operations for each jet")
    say(f"kept seed {record['chosen_seed']} at step {record['chosen_step']}. On test jets:")
    show(record["test"], as_json)


@grouped
def scan(
    data: Data,
    output: Folder,
    signal: Annotated[str, typer.Option(help="A class, or several with commas to scan each in turn.")],
    background: Background = "QCD",
    classes: Annotated[
        str | None, typer.Option(help="With --label, their values, as in QCD=0,top=1.")
    ] = None,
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
        int | None,
        typer.Option(
            min=1,
            help="Search among models of at most this many parameters, or for the trigger preset, bit operations.",
        ),
    ] = None,
    preset: Preset = "default",
    seeds: Seeds = None,
    steps: Steps = None,
    patience: Patience = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    prongs: Prongs = False,
    feature: Feature = None,
    jet_feature: JetFeature = None,
    particle_weight: ParticleWeight = None,
    fixed_curvature: FixedCurvature = False,
    decorrelate: Decorrelate = None,
    label: Label = None,
    weight: Weight = None,
    select: Select = None,
    reweight: Reweight = None,
    target: Target = None,
    validation: HeldOut = None,
    test: HeldOut = None,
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
        patience=patience,
        particles=particles,
        particle_id=particle_id,
        prongs=prongs,
        features=",".join(feature or ()),
        jet_features=",".join(jet_feature or ()),
        particle_weight=particle_weight,
        fixed_curvature=fixed_curvature,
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
        classes=classes,
        background=background,
        label=label,
        weight=weight,
        select=select,
        reweight=reweight,
        target=",".join(target or ()),
        validation=validation or None,
        test=test or None,
        names=names,
        seed=seed,
        device=device,
        **execution.keywords(),
        force=force,
        overwrite=overwrite,
        progress=Bars(),
    )
    if rows:
        figures = _FRONT_COLUMNS if budget else _SUMMARY_COLUMNS
        cost = ["bit_operations"] if "bit_operations" in rows[0] else []
        show_table(rows, ["signal", "geometry", *cost, *figures, "gap", "margin", "verdict"])
