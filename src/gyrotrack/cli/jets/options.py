"""Options and tables that the `jets` commands share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[list[Path], typer.Argument(help="Files of jets, or folders or archives of them.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")]
Model = Annotated[str, typer.Option(help="top, h4q, jetclass, qg, each also with -kin, or a model folder.")]
Preset = Annotated[
    str, typer.Option(help="default, paper, quick, large, transformer, jetclass, trigger, or a TOML file.")
]
Background = Annotated[str, typer.Option(help="The class that signals are told from.")]
Classes = Annotated[
    str | None,
    typer.Option(help="Such as QCD,H4q, or with --label QCD=0,top=1.", show_default="all that have jets"),
]
Label = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that holds each jet's class.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="Event weights, which may be negative.")]
Select = Annotated[str | None, typer.Option(metavar="CUT", help="Such as 'pt > 500 and abs(eta) < 2'.")]
Reweight = Annotated[
    str | None, typer.Option(metavar="COLUMNS", help="Give all classes one spectrum, as in pt,mass.")
]
Seeds = Annotated[
    int | None, typer.Option(min=1, help="Models to train at once.", show_default="the preset's")
]
Steps = Annotated[int | None, typer.Option(min=1, help="Batches to train on.", show_default="the preset's")]
Particles = Annotated[
    int | None, typer.Option(min=1, help="The most used per jet.", show_default="the preset's")
]
ParticleId = Annotated[
    bool, typer.Option(help="Use charge, type and impact parameters, where the preset does.")
]
Prongs = Annotated[bool, typer.Option("--prongs", help="Add six features on the first four prongs.")]
Feature = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A further input for each particle; repeatable.")
]
JetFeature = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A further input for each jet; repeatable.")
]
ParticleWeight = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Multiplies each four-momentum, as PUPPI's weight does.")
]
FixedCurvature = Annotated[bool, typer.Option("--fixed-curvature", help="Keep each curvature at its start.")]
Efficiency = Annotated[
    list[float] | None, typer.Option(help="Of the signal, for the rejection; repeatable.", show_default="0.5")
]
Decorrelate = Annotated[
    str | None, typer.Option(metavar="mass", help="Keep the score from shaping the background's mass.")
]


def show_table(rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> None:
    cells = [
        list(columns),
        *([f"{row[c]:.4f}" if isinstance(row[c], float) else str(row[c]) for c in columns] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(map(str.rjust, line, widths)))
