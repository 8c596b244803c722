"""A labelled sample of any size, made in independent pieces over all cores."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from pathlib import Path

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.run import run_job
from gyrotrack.batch.simulations import SimulatePieces
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.jets.simulation.conditions import JetConditions
from gyrotrack.jets.simulation.samples import jet_schema, pieces, shuffling_writer, simulate_piece


def simulate_jets(
    output: str | Path,
    classes: Sequence[str],
    jets: int,
    seed: int = 0,
    *,
    min_pt: float = 500.0,
    max_pt: float = 1000.0,
    radius: float = 0.8,
    pileup: float = 0.0,
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> dict[str, int]:
    """Write labelled jets like JetClass's, shuffled. It needs the `simulate` extra.

    Parameters
    ----------
    output
        A .parquet file.
    classes
        JetClass's names, such as `["QCD", "H4q"]`, or `quark` and `gluon`.
    jets, seed
        How many of each class. The same seed gives the same jets.
    min_pt, max_pt
        The jets' range in GeV. Over more than a factor of 2, the spectrum is made roughly flat in ln pT.
    radius
        Of the anti-kT algorithm.
    pileup
        The mean number of further collisions. Their tracks are removed, and the rest of them stays.
    workers, shard, scheduler, overwrite, progress
        As `gyrotrack.find_tracks` takes them, but by default there is a worker for each core.

    Returns
    -------
    The number of jets.

    Example
    -------
    >>> simulate_jets("simulated.parquet", ["QCD", "H4q"], 10, workers=1)
    """
    output = Path(output)
    classes = list(dict.fromkeys(classes.split(",") if isinstance(classes, str) else classes))
    conditions = JetConditions(min_pt, max_pt, radius, pileup)
    tasks = pieces(output, classes, jets, seed)
    with claim_outputs([output], [], Execution.of(workers, shard, scheduler), overwrite) as destination:
        options = {"classes": classes, "seed": seed, **asdict(conditions)}
        writer = partial(shuffling_writer, seed, len(classes))
        job = SimulatePieces(
            "jets simulate",
            partial(simulate_piece, conditions),
            options,
            [jet_schema()],
            "jets",
            itemgetter(1),
            writer,
        )
        return {"jets": 0} | run_job(job, tasks, destination, progress, allowed_cores())
