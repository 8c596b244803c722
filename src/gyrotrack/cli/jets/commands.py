"""`gyrotrack jets ...`"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets.files import embed, simulate, tag
from gyrotrack.cli.jets.options import (
    Classes,
    Data,
    Label,
    ParticleId,
    Particles,
    Preset,
    Select,
    Weight,
    show_table,
)
from gyrotrack.cli.jets.scoring import report, score
from gyrotrack.cli.jets.training import scan, train
from gyrotrack.cli.options import AsJson, Overwrite, Seed, grouped
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import AS_GIVEN, Names

app = typer.Typer(no_args_is_help=True)


@grouped
def delta(
    data: Data,
    classes: Classes = None,
    jets: Annotated[int, typer.Option(min=2, help="The most to measure of each class.")] = 10_000,
    preset: Preset = "default",
    particles: Particles = None,
    particle_id: ParticleId = False,
    label: Label = None,
    weight: Weight = None,
    select: Select = None,
    names: Names = AS_GIVEN,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure how tree-like each class is, by Gromov's δ."""
    from dataclasses import asdict

    from gyrotrack.jets.analysis.delta import describe_scaling, measure_delta
    from gyrotrack.jets.settings import TaggerSettings

    inputs = TaggerSettings.choose(preset, particles=particles, particle_id=particle_id).inputs
    deltas = measure_delta(
        data,
        classes,
        inputs,
        jets=jets,
        label=label,
        weight=weight,
        select=select,
        names=names,
        seed=seed,
        progress=Bars(),
    )
    rows = [asdict(each) for each in deltas]
    say(f"δ of {describe_scaling(inputs)}")
    if as_json:
        print(json.dumps({row.pop("name"): row for row in rows}))
    else:
        show_table(rows, list(rows[0]))


class Format(StrEnum):
    onnx = "onnx"
    hls = "hls"


def export(
    model: Annotated[str, typer.Argument(help="A shipped tagger's name, or a model folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx file, or a folder for hls.")],
    form: Annotated[
        Format, typer.Option("--format", help="hls is for a tagger of the trigger preset.")
    ] = Format.onnx,
    simulate: Annotated[
        Path | None,
        typer.Option(
            metavar="JETS", help="Compile the hls project, and compare it with the tagger on these."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Let the graph also score jets outside the model's ranges.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a tagger as ONNX, from four-momenta to scores, or as an HLS project for an FPGA."""
    from gyrotrack.jets.export.hls import export_hls
    from gyrotrack.jets.export.onnx_graph import export_onnx
    from gyrotrack.jets.tagger import Tagger

    tagger = Tagger.load(model)
    if form is Format.hls:
        figures = export_hls(tagger, output, simulate=simulate, overwrite=overwrite)
        say(f"wrote {output}, whose logic gives the tagger's logits bit for bit; it has not been synthesised")
        show(figures, False)
        return
    if simulate:
        raise GyrotrackError("--simulate is for --format hls")
    say("tracing the network, which takes up to two minutes")
    difference = export_onnx(tagger, output, overwrite, force)
    say(f"wrote {output}; onnxruntime and torch agree within {difference:.1e}")
    inputs = tagger.card.inputs
    columns = {"particles": inputs.branches, "jet_features": inputs.jet_columns, "scores": tagger.classes}
    show({name: ", ".join(names) for name, names in columns.items() if names}, False)


for command in (tag, score, train, scan, delta, report, embed, export, simulate):
    app.command()(command)
