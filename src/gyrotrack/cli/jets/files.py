"""`gyrotrack jets tag` and `gyrotrack jets simulate`, which work on many files."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gyrotrack.batch.execution import HERE, Execution
from gyrotrack.cli.display import Bars, say, show
from gyrotrack.cli.jets.options import Data, Model
from gyrotrack.cli.options import AsJson, Overwrite, Seed, Table, Threads, grouped, listed
from gyrotrack.io.names import AS_GIVEN, Names


@grouped
def tag(
    inputs: Data,
    output: Table,
    model: Model = "top",
    names: Names = AS_GIVEN,
    spread: Execution = HERE,
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Score every jet, in input order. After a kill, the same command carries on."""
    from gyrotrack.batch.tables import Run
    from gyrotrack.io.jet_layouts import BRANCHES
    from gyrotrack.io.jets import jet_files

    names.check([*BRANCHES, *(name for name in names.columns if name.startswith("label_"))])
    run = Run(jet_files(inputs, [output]), [output], spread, overwrite)

    from gyrotrack.batch import models
    from gyrotrack.batch.jets import TagJets
    from gyrotrack.jets.jobs import TOTALS, score_schema, warn_of_odd_jets
    from gyrotrack.jets.tagger import Tagger
    from gyrotrack.kernels.launch import announcing_compilation

    tagger = models.Model.named("jets", Tagger.load, model, spread)
    with announcing_compilation(Bars()):
        job = TagJets(tagger, names, threads, [score_schema(tagger.load())])
        totals = dict.fromkeys(TOTALS, 0) | run.finish(job, Bars())
    warn_of_odd_jets(tagger.load(), totals, Bars())
    if spread.shard:
        say(f"wrote {run.outputs[0]}")
    show(totals, as_json)


@grouped
def simulate(
    output: Annotated[Path, typer.Option("--output", "-o", help="A .parquet file.")],
    classes: Annotated[
        str, typer.Option(help="JetClass classes, with commas.")
    ] = "QCD,Hbb,Hcc,Hgg,H4q,Hqql,Zqq,Wqq,Tbqq,Tbl",
    jets: Annotated[int, typer.Option(min=1, help="Of each class.")] = 1000,
    seed: Seed = 0,
    spread: Execution = HERE,
    overwrite: Overwrite = False,
) -> None:
    """Simulate jets like JetClass's, by default on a process for each core."""
    from gyrotrack.batch.simulations import SimulatePieces
    from gyrotrack.batch.tables import Run
    from gyrotrack.core.devices import allowed_cores
    from gyrotrack.jets.simulation import samples

    run = Run(samples.pieces(output, listed(classes), jets, seed), [output], spread, overwrite)
    schema, writer = samples.jet_schema(), partial(samples.shuffling_writer, seed, len(set(listed(classes))))
    job = SimulatePieces(samples.simulate_piece, ("jets", schema.names), [schema], writer)
    run.finish(job, Bars(), allowed_cores())
    say(f"wrote {'a share of ' * bool(spread.shard)}{jets} jets of each class to {run.outputs[0]}")
