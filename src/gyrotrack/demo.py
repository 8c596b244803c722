"""Both jobs on the small samples that come with the package."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.locks import lock_output
from gyrotrack.core.progress import Progress


def demonstrate(output: Path | None, progress: Progress) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Each job's title and figures, as it ends. A new folder `output` gets the results, and a report on each."""
    if output and (output.is_file() or any(output.glob("*"))):
        raise GyrotrackError(f"{output}: already exists; choose a new folder")
    from gyrotrack.jets.demo import DEMO_JETS, DEMO_MODELS, tag_demo_jets
    from gyrotrack.tracking.demo import EVENT, RESULT, run_demo

    with TemporaryDirectory() as scratch, lock_output(folder := output or Path(scratch, "demo")):
        yield "Tracks", run_demo(folder, progress)
        yield "Jets", tag_demo_jets(folder)
        if output:
            from gyrotrack.reports.jets import report_jets
            from gyrotrack.reports.tracks.report import report_tracks

            progress.say(f"wrote {report_tracks(EVENT, output / RESULT, output / 'tracks-report')}")
            progress.say(
                f"wrote {report_jets([DEMO_JETS], output / 'report', DEMO_MODELS, progress=progress)}"
            )
