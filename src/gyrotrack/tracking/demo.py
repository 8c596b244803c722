"""The tracker on one small simulated event that comes with the package."""

from pathlib import Path

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.settings import PRESETS
from gyrotrack.tracking.evaluation.scoring import score_tracks
from gyrotrack.tracking.jobs import USUAL_MODEL, find_tracks
from gyrotrack.tracking.tracker import JOB

EVENT = PRESETS / JOB / "demo.parquet"  # pile-up 20, with labels; no shipped model was trained on it
RESULT = "tracks.csv"


def run_demo(folder: Path, progress: Progress = SILENT) -> dict[str, float | int]:
    """Find and score the event's tracks, and leave them in `folder`."""
    totals = find_tracks(USUAL_MODEL, EVENT, folder / RESULT, progress=progress)
    return {"hits": totals["hits"], **score_tracks([EVENT], folder / RESULT)}
