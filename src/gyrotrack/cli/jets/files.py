"""`gyrotrack jets tag`, `embed` and `simulate`, which work on many files."""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, say_totals, show
from gyrotrack.cli.jets.options import Data, Model
from gyrotrack.cli.options import AsJson, Device, Overwrite, Seed, Table, Threads, grouped, listed
from gyrotrack.io.names import AS_GIVEN, Names

Parquet = Annotated[Path, typer.Option("--output", "-o", help="A .parquet file.")]
AnyJet = Annotated[bool, typer.Option("--force", help="Also answer for jets outside the model's range.")]


@grouped
def tag(
    inputs: Data,
    output: Table,
    model: Model = "top",
    force: AnyJet = False,
    names: Names = AS_GIVEN,
    execution: Execution = HERE,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score every jet, in input order. After a kill, the same command carries on."""
    from gyrotrack.jets.jobs import tag_files

    totals = tag_files(
        model,
        inputs,
        output,
        force=force,
        names=names,
        device=device,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    if execution.shard:
        say(f"wrote {execution.file(output)}")
    show(totals, as_json)


@grouped
def embed(
    inputs: Data,
    output: Parquet,
    model: Model = "top",
    tangent: Annotated[
        bool, typer.Option("--tangent", help="Write vectors at the origin, not points.")
    ] = False,
    force: AnyJet = False,
    names: Names = AS_GIVEN,
    execution: Execution = HERE,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Write where a tagger puts each jet and each of its particles. After a kill, the same command carries on."""
    from gyrotrack.jets.jobs import embed_files

    jets = embed_files(
        model,
        inputs,
        output,
        tangent=tangent,
        force=force,
        names=names,
        threads=threads,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    say_totals(execution.file(output), {"jets": jets})


@grouped
def simulate(
    output: Parquet,
    classes: Annotated[
        str, typer.Option(help="JetClass's classes, or quark and gluon, with commas.")
    ] = "QCD,Hbb,Hcc,Hgg,H4q,Hqql,Zqq,Wqq,Tbqq,Tbl",
    jets: Annotated[int, typer.Option(min=1, help="Of each class.")] = 1000,
    min_pt: Annotated[float, typer.Option(help="Of the jets, in GeV.")] = 500,
    max_pt: Annotated[float, typer.Option(help="Of the jets, in GeV.")] = 1000,
    radius: Annotated[float, typer.Option(help="Of the anti-kT algorithm.")] = 0.8,
    pileup: Annotated[float, typer.Option(help="Mean number of extra collisions.")] = 0,
    seed: Seed = 0,
    execution: Execution = HERE,
    overwrite: Overwrite = False,
) -> None:
    """Simulate jets like JetClass's, by default on a process for each core."""
    from gyrotrack.jets.simulation.jobs import simulate_jets

    totals = simulate_jets(
        output,
        listed(classes),
        jets,
        seed,
        min_pt=min_pt,
        max_pt=max_pt,
        radius=radius,
        pileup=pileup,
        overwrite=overwrite,
        progress=Bars(),
        **execution.keywords(),
    )
    say_totals(execution.file(output), totals)
