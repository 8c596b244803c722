"""A scan's trials over processes, shards or a cluster. All shards share the scan's unfinished folder."""

from collections.abc import Sequence
from functools import partial

from gyrotrack.batch.execution import Execution
from gyrotrack.batch.runner import Failure, run_tasks
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.jets.scan.run import still_to_run, usual_workers
from gyrotrack.jets.scan.trials import Trial


def run_trials(spread: Execution, progress: Progress, trials: Sequence[Trial], last: bool) -> bool:
    """A scan's `Runner`. Of the shards that see the last round finished, only one goes on to write the tables."""
    waiting = still_to_run(spread.share(trials), progress)
    workers = 1 if spread.scheduler else spread.workers or usual_workers(trials[0].device)
    here = not spread.scheduler and min(workers, len(waiting)) == 1
    outcomes = run_tasks(partial(Trial.run, progress=progress if here else SILENT), waiting, spread, workers)
    failed = 0
    for done, (trial, outcome) in enumerate(zip(waiting, outcomes, strict=True), 1):
        failed += isinstance(outcome, Failure)
        progress.say(
            f"error: {outcome.message}" if outcome else f"trained {trial} ({done} of {len(waiting)})"
        )
    if failed:
        raise GyrotrackError(
            f"{failed} of {len(trials)} models failed; a second run will not repeat the others"
        )
    if not spread.shard:
        return True
    if left := sum(not trial.done for trial in trials):
        then = "the last to finish writes the tables" if last else "run all shards again for the next round"
        progress.say(f"this shard is done, and {left} of {len(trials)} models are left to others; {then}")
        return False
    try:
        if last:
            (trials[0].workspace.folder / "tables.claimed").mkdir()
    except (FileExistsError, FileNotFoundError):
        progress.say("another shard writes the tables; if it was killed, run this again without --shard")
        return False
    return True
