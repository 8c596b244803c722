"""`gyrotrack jets score` and `gyrotrack jets report`."""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets.options import Classes, Data, Efficiency, Folder, Label, Reweight, Select, Weight
from gyrotrack.cli.options import AsJson, Overwrite, Unchecked, grouped
from gyrotrack.io.names import AS_GIVEN, Names

Rejected = Annotated[
    str | None, typer.Option(help="The class that is rejected.", show_default="the one trained against")
]
AllJets = Annotated[bool, typer.Option("--all-jets", help="Count the tagger's own training jets too.")]


@grouped
def score(
    truth: Data,
    result: Annotated[Path, typer.Argument(help="What `jets tag` wrote for these jets.")],
    efficiency: Efficiency = None,
    background: Rejected = None,
    classes: Classes = None,
    label: Label = None,
    weight: Weight = None,
    select: Select = None,
    reweight: Reweight = None,
    model: Annotated[
        str | None, typer.Option(help="The tagger's folder, if it has moved.", show_default="the result's")
    ] = None,
    all_jets: AllJets = False,
    force: Unchecked = False,
    names: Names = AS_GIVEN,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy, AUC and rejection against the labels."""
    from gyrotrack.jets.analysis.metrics import EFFICIENCIES
    from gyrotrack.jets.analysis.scoring import score_files

    figures = score_files(
        truth,
        result,
        efficiency or EFFICIENCIES,
        background=background,
        classes=classes,
        label=label,
        weight=weight,
        select=select,
        reweight=reweight,
        model=model,
        force=force,
        all_jets=all_jets,
        names=names,
    )
    show(figures, as_json)


@grouped
def report(
    inputs: Annotated[list[Path], typer.Argument(help="A scan's folder, labelled jets, or both.")],
    output: Folder,
    model: Annotated[
        list[str] | None, typer.Option(help="A tagger to apply to the jets; repeatable.")
    ] = None,
    background: Rejected = None,
    classes: Classes = None,
    label: Label = None,
    weight: Weight = None,
    select: Select = None,
    reweight: Reweight = None,
    all_jets: AllJets = False,
    names: Names = AS_GIVEN,
    force: Annotated[bool, typer.Option("--force", help="Score jets outside a tagger's range too.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write an HTML page, with its plots also as files."""
    from gyrotrack.reports.jets import report_jets

    page = report_jets(
        inputs,
        output,
        model or (),
        background=background,
        classes=classes,
        label=label,
        weight=weight,
        select=select,
        reweight=reweight,
        all_jets=all_jets,
        names=names,
        force=force,
        overwrite=overwrite,
        progress=Bars(),
    )
    say(f"wrote {page}")
