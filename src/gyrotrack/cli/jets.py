"""`gyrotrack jets ...`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets_files import simulate, tag
from gyrotrack.cli.jets_options import (
    Background,
    Classes,
    Data,
    Efficiency,
    Folder,
    ParticleId,
    Particles,
    Preset,
    Seeds,
    Steps,
    Workers,
    listed,
    show_table,
)
from gyrotrack.cli.options import AsJson, Device, Overwrite, Seed, Threads
from gyrotrack.core.errors import GyrotrackError

app = typer.Typer(help="Tag jets, and find the geometry that suits them.", no_args_is_help=True)

app.command()(tag)


@app.command()
def score(
    truth: Data,
    result: Annotated[Path, typer.Argument(help="What `jets tag` wrote for these jets.")],
    efficiency: Efficiency = None,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy, AUC and rejection against the labels."""
    from gyrotrack.jets.metrics import EFFICIENCIES
    from gyrotrack.jets.scoring import score_files

    show(score_files(truth, result, efficiency or EFFICIENCIES), as_json)


@app.command()
def train(
    data: Data,
    output: Folder,
    signal: Annotated[str | None, typer.Option(help="A class such as H4q, or several with commas.")] = None,
    background: Background = "QCD",
    classes: Classes = None,
    geometry: Annotated[
        str | None, typer.Option(help="Such as H4 or H4xS2xR2.", show_default="the preset's")
    ] = None,
    preset: Preset = "default",
    seeds: Seeds = None,
    steps: Steps = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    seed: Seed = 0,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Train a tagger on labelled jets. Run it again to resume."""
    if signal and classes:
        raise GyrotrackError("give --signal or --classes, not both")
    from gyrotrack.core.kernels import announcing_compilation
    from gyrotrack.core.threads import use_threads
    from gyrotrack.jets.settings import TaggerSettings
    from gyrotrack.jets.training import train_tagger

    settings = TaggerSettings.choose(
        preset, geometry=geometry, seeds=seeds, steps=steps, particles=particles, particle_id=particle_id
    )
    names = [background, *listed(signal)] if signal else listed(classes)
    with use_threads(threads), announcing_compilation(Bars()):
        tagger = train_tagger(
            data,
            names,
            settings,
            output=output,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=Bars(),
        )
    record = tagger.card.training
    spread = record["validation_accuracy_by_seed"]
    say(
        f"validation accuracy over the seeds: {min(spread):.4f} to {max(spread):.4f}. The best, on test jets:"
    )
    show(record["test"], as_json)


@app.command()
def scan(
    data: Data,
    output: Folder,
    signal: Annotated[str, typer.Option(help="A class, or several with commas to scan each in turn.")],
    background: Background = "QCD",
    geometries: Annotated[
        str, typer.Option(help="Families such as RxH, or signatures such as R2xH6.")
    ] = "R,H,RxR,HxH,RxH,RxS,HxS",
    dimensions: Annotated[str, typer.Option(help="Each family's total dimensions.")] = "2,4,8,16,32",
    preset: Preset = "default",
    seeds: Seeds = None,
    steps: Steps = None,
    particles: Particles = None,
    particle_id: ParticleId = True,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare geometries over dimensions and seeds. Run it again to resume."""
    if not all(part.isdecimal() for part in listed(dimensions)):
        raise GyrotrackError(f"--dimensions {dimensions}: expected whole numbers with commas, as in 2,4,8")
    from gyrotrack.jets.scan import scan_geometries
    from gyrotrack.jets.settings import TaggerSettings

    settings = TaggerSettings.choose(
        preset, seeds=seeds, steps=steps, particles=particles, particle_id=particle_id
    )
    grid = listed(signal), listed(geometries), list(map(int, listed(dimensions)))
    rows = scan_geometries(
        data,
        output,
        *grid,
        settings,
        background=background,
        seed=seed,
        device=device,
        workers=workers,
        overwrite=overwrite,
        progress=Bars(),
    )
    show_table(
        rows, ("signal", "geometry", "accuracy", "lowest", "median", "highest", "gap", "margin", "verdict")
    )


@app.command()
def delta(
    data: Data,
    classes: Classes = None,
    jets: Annotated[int, typer.Option(min=2, help="The most to measure of each class.")] = 10_000,
    preset: Preset = "default",
    particles: Particles = None,
    particle_id: ParticleId = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure how tree-like each class is, by Gromov's δ."""
    from dataclasses import asdict

    from gyrotrack.jets.delta import describe_scaling, measure_delta
    from gyrotrack.jets.settings import TaggerSettings

    inputs = TaggerSettings.choose(preset, particles=particles, particle_id=particle_id).inputs
    rows = list(
        map(asdict, measure_delta(data, listed(classes), inputs, jets=jets, seed=seed, progress=Bars()))
    )
    say(f"δ of {describe_scaling(inputs)}")
    if as_json:
        print(json.dumps({row.pop("name"): row for row in rows}))
    else:
        show_table(rows, list(rows[0]))


@app.command()
def report(
    inputs: Annotated[list[Path], typer.Argument(help="A scan's folder, labelled jets, or both.")],
    output: Folder,
    model: Annotated[
        list[str] | None, typer.Option(help="A tagger to apply to the jets; repeatable.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an HTML page, with its plots also as files."""
    from gyrotrack.reports.jets import report_jets

    say(f"wrote {report_jets(inputs, output, model or (), overwrite=overwrite, progress=Bars())}")


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A shipped tagger's name, or a model folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a tagger as ONNX, from four-momenta to scores."""
    from gyrotrack.jets.export import export_onnx
    from gyrotrack.jets.tagger import Tagger

    tagger = Tagger.load(model)
    difference = export_onnx(tagger, output, overwrite)
    say(f"wrote {output}; onnxruntime and torch agree within {difference:.1e}")
    show({"particles": ", ".join(tagger.card.inputs.branches), "scores": ", ".join(tagger.classes)}, False)


app.command()(simulate)
