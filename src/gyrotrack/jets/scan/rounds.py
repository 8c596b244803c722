"""One round of a scan's trials, over processes, shards or a cluster. All shards share the unfinished folder."""

from collections.abc import Sequence
from functools import partial

from gyrotrack.batch.execution import Execution
from gyrotrack.batch.runner import Failure, run_tasks
from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.unfinished import Unfinished
from gyrotrack.jets.scan.trials import Trial


def run_round(trials: Sequence[Trial], execution: Execution, progress: Progress) -> int:
    """Train this run's share of `trials`, and return how many are left to other shards."""
    share = execution.share(trials)
    waiting = [trial for trial in share if not trial.done]
    if len(waiting) < len(share):
        progress.say(f"resuming: {len(share) - len(waiting)} of {len(share)} models are done")
    waiting.sort(key=lambda trial: trial.cost, reverse=True)  # so that no worker is left alone at the end

    workers = execution.workers or _usual_workers(trials[0].device, execution)
    runs_here = not execution.scheduler and min(workers, len(waiting)) == 1
    train = partial(Trial.run, progress=progress if runs_here else SILENT)
    outcomes = run_tasks(train, waiting, execution, workers)
    failures = []
    for done, (trial, outcome) in enumerate(zip(waiting, outcomes, strict=True), 1):
        if isinstance(outcome, Failure):
            failures.append(outcome.message)
            progress.say(f"error: {outcome.message}")
        else:
            progress.say(f"trained {trial} ({done} of {len(waiting)})")
    if failures:
        raise GyrotrackError(
            f"{len(failures)} of {len(trials)} models failed, and a second run will not repeat the others; "
            f"the first was {failures[0]}"
        )
    return sum(not trial.done for trial in trials)


def _usual_workers(device: str, execution: Execution) -> int:
    """One for each core, or a single one on a GPU. A cluster may have a device that this machine lacks."""
    if execution.scheduler or pick_device(device).type != "cpu":
        return 1
    return allowed_cores()


def claim_tables(work: Unfinished) -> bool:
    """Of the shards that see the last round finished, this is true for one alone."""
    try:
        (work.folder / "tables.claimed").mkdir()
    except (FileExistsError, FileNotFoundError):
        return False
    return True
