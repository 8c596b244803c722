"""`gyrotrack jets tag` and `gyrotrack jets simulate`, which work on many files."""

from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets_options import Data, Model, Workers, listed
from gyrotrack.cli.options import AsJson, Overwrite, Seed, Threads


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

    simulate_jets(output, listed(classes), jets, seed, workers=workers, overwrite=overwrite, progress=Bars())
    say(f"wrote {jets} jets of each class to {output}")
