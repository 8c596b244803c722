"""`gyrotrack jets ...`"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.options import AsJson, Device, Overwrite, Seed, Threads
from gyrotrack.core.errors import GyrotrackError

app = typer.Typer(help="Tag jets, and find the geometry that suits them.", no_args_is_help=True)

Data = Annotated[
    list[Path], typer.Argument(help="JetClass ROOT or Parquet files, or folders or archives of them.")
]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")]
Model = Annotated[str, typer.Option(help="top, h4q, top-kin, h4q-kin, or a model folder.")]
Preset = Annotated[str, typer.Option(help="default, paper, large, or a TOML file.")]
Background = Annotated[str, typer.Option(help="The class that signals are told from.")]
Classes = Annotated[str | None, typer.Option(help="Classes, with commas.", show_default="all that have jets")]
Seeds = Annotated[
    int | None, typer.Option(min=1, help="Models to train at once.", show_default="the preset's")
]
Steps = Annotated[int | None, typer.Option(min=1, help="Batches to train on.", show_default="the preset's")]
Particles = Annotated[
    int | None, typer.Option(min=1, help="The most used per jet.", show_default="the preset's")
]
ParticleId = Annotated[bool, typer.Option(help="Use each particle's charge and type.")]
Efficiency = Annotated[
    list[float] | None, typer.Option(help="Of the signal, for the rejection; repeatable.", show_default="0.5")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes.", show_default="one for each core")]


def _listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def _show_table(rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> None:
    cells = [
        list(columns),
        *([f"{row[c]:.4f}" if isinstance(row[c], float) else str(row[c]) for c in columns] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(map(str.rjust, line, widths)))


@app.command()
def tag(
    inputs: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .parquet, .csv or .csv.gz file.")],
    model: Model = "top",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score every jet, in input order."""
    from gyrotrack.core.kernels import announcing_compilation
    from gyrotrack.core.threads import use_threads
    from gyrotrack.jets.tagger import Tagger
    from gyrotrack.jets.tagging import tag_files

    with use_threads(threads), announcing_compilation(Bars()):
        show(tag_files(Tagger.load(model), inputs, output, overwrite=overwrite, progress=Bars()), as_json)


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
    names = [background, *_listed(signal)] if signal else _listed(classes)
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
    if not all(part.isdecimal() for part in _listed(dimensions)):
        raise GyrotrackError(f"--dimensions {dimensions}: expected whole numbers with commas, as in 2,4,8")
    from gyrotrack.jets.scan import scan_geometries
    from gyrotrack.jets.settings import TaggerSettings

    settings = TaggerSettings.choose(
        preset, seeds=seeds, steps=steps, particles=particles, particle_id=particle_id
    )
    grid = _listed(signal), _listed(geometries), list(map(int, _listed(dimensions)))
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
    _show_table(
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
        map(asdict, measure_delta(data, _listed(classes), inputs, jets=jets, seed=seed, progress=Bars()))
    )
    say(f"δ of {describe_scaling(inputs)}")
    if as_json:
        print(json.dumps({row.pop("name"): row for row in rows}))
    else:
        _show_table(rows, list(rows[0]))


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


@app.command()
def simulate(
    output: Annotated[Path, typer.Option("--output", "-o", help="A .parquet file.")],
    classes: Annotated[
        str, typer.Option(help="JetClass classes, with commas.")
    ] = "QCD,Hbb,Hcc,Hgg,H4q,Hqql,Zqq,Wqq,Tbqq,Tbl",
    jets: Annotated[int, typer.Option(min=1, help="Of each class.")] = 1000,
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate jets like JetClass's."""
    from gyrotrack.jets.simulation.samples import simulate_jets

    simulate_jets(output, _listed(classes), jets, seed, workers=workers, overwrite=overwrite, progress=Bars())
    say(f"wrote {jets} jets of each class to {output}")
