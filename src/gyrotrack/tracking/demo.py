"""The tracker on one small simulated event that comes with the package."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import PRESETS
from gyrotrack.tracking.evaluation.scoring import score_tracks
from gyrotrack.tracking.jobs import find_tracks
from gyrotrack.tracking.tracker import JOB, Tracker

EVENT = PRESETS / JOB / "demo.parquet"  # pile-up 20, with labels; no shipped model was trained on it


def run_demo(folder: Path | None, progress: Progress = SILENT) -> dict[str, float | int]:
    """Find and score the event's tracks, and leave them in `folder` as tracks.csv."""
    with TemporaryDirectory() as scratch:
        result = (folder or Path(scratch)) / "tracks.csv"
        totals = find_tracks(Tracker.load(), [EVENT], result, progress)
        return {"hits": totals["hits"], **score_tracks([EVENT], result)}
