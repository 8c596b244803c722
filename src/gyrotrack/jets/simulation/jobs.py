"""A labelled sample of any size, made in independent pieces over all cores."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

from gyrotrack.batch.destination import claim_outputs
from gyrotrack.batch.execution import Execution
from gyrotrack.batch.run import run_job
from gyrotrack.batch.simulations import SimulatePieces
from gyrotrack.core.devices import allowed_cores
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.jets.simulation.samples import jet_schema, pieces, shuffling_writer, simulate_piece


def simulate_jets(
    output: str | Path,
    classes: Sequence[str],
    jets: int,
    seed: int = 0,
    *,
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
        JetClass's names, such as `["QCD", "H4q"]`.
    jets, seed
        How many of each class. The same seed gives the same jets.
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
    tasks = pieces(output, classes, jets, seed)
    with claim_outputs([output], [], Execution.of(workers, shard, scheduler), overwrite) as destination:
        options = {"classes": classes, "seed": seed}
        writer = partial(shuffling_writer, seed, len(classes))
        job = SimulatePieces(
            "jets simulate", simulate_piece, options, [jet_schema()], "jets", itemgetter(1), writer
        )
        return {"jets": 0} | run_job(job, tasks, destination, progress, allowed_cores())
