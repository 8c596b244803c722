"""Geometries × dimensions × seeds, for one or more signals, in a job that resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.processes import map_processes
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.core.threads import use_threads
from gyrotrack.geometry import Signature
from gyrotrack.io.jetclass import jet_sources
from gyrotrack.jets.metrics import BACKGROUND
from gyrotrack.jets.sample import Sample
from gyrotrack.jets.scan_tables import SUMMARY, TABLES, Row, record_run, write_tables
from gyrotrack.jets.settings import TaggerSettings
from gyrotrack.jets.training import open_sample, train_seeds
from gyrotrack.training.checkpoints import Workspace

FAMILIES = ("R", "H", "RxR", "HxH", "RxH", "RxS", "HxS")  # the paper's study
DIMENSIONS = (2, 4, 8, 16, 32)
_CONTENTS = {*TABLES, "models", "scan.json"}


def expand(geometries: Sequence[str], dimensions: Sequence[int]) -> list[str]:
    """A family such as `RxH` at each total dimension, shared evenly; a signature such as `R2xH6` as is."""
    found = []
    for text in geometries:
        if any(map(str.isdigit, text)):
            found.append(str(Signature.parse(text)))
            continue
        kinds = Signature.parse("".join(c + "1" * (c in "HRShrs") for c in text)).family.split("x")
        for total in (total for total in dimensions if total >= len(kinds)):
            share, extra = divmod(total, len(kinds))
            found.append("x".join(f"{kind}{share + (i < extra)}" for i, kind in enumerate(kinds)))
    if not found:
        raise GyrotrackError("nothing to scan; give geometries, and dimensions of at least 1 for each factor")
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class _Job:
    """One geometry for all signals, which then share a GPU's compiled code."""

    sample: Sample
    background: str
    signals: list[str]
    settings: TaggerSettings
    seed: int
    device: str
    threads: int
    workspace: Workspace
    progress: Progress

    def folder(self, signal: str) -> Path:
        return (
            self.workspace.folder
            / f"{self.sample.stored.index(signal)}-{self.settings.architecture.geometry}"
        )


def _run(job: _Job) -> None:
    for signal in job.signals:
        folder = job.folder(signal)
        if not folder.exists():
            checkpoint, classes = job.workspace.checkpoint(folder.name), [job.background, signal]
            with use_threads(job.threads):
                device = pick_device(job.device)
                outcome = train_seeds(
                    job.sample, classes, job.settings, job.seed, device, checkpoint, job.progress
                )
            record_run(outcome, job.seed, folder)


def scan_geometries(
    data: Any,
    output: str | Path,
    signals: Sequence[str],
    geometries: Sequence[str] = FAMILIES,
    dimensions: Sequence[int] = DIMENSIONS,
    settings: TaggerSettings | None = None,
    *,
    background: str = BACKGROUND,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> list[Row]:
    """Write the tables and each geometry's best tagger to the folder `output`, and return the summary's rows.

    `workers` processes train one geometry each: by default one for each core, or a single one on a GPU.
    """
    output, settings, where = Path(output), settings or TaggerSettings(), pick_device(device)
    _check_destination(output, overwrite)
    names, sources, classes = expand(geometries, dimensions), jet_sources(data), [background, *signals]
    if not all(source.stamp for source in sources):
        raise GyrotrackError(
            "a scan reads files, so that it can resume; write the jets with ak.to_parquet first"
        )
    workspace = Workspace(output, ([source.stamp for source in sources], classes, settings, seed))
    sample = open_sample(workspace, sources, classes, settings, progress)

    workers = min(workers or (allowed_cores() if where.type == "cpu" else 1), len(names))
    shared = (
        seed,
        str(where),
        max(1, allowed_cores() // workers),
        workspace,
        progress if workers == 1 else SILENT,
    )
    jobs = [_Job(sample, background, list(signals), settings.on(name), *shared) for name in names]
    waiting = [job for job in jobs if not all(job.folder(signal).exists() for signal in signals)]
    if len(waiting) < len(jobs):
        progress.say(f"resuming: {len(jobs) - len(waiting)} of {len(jobs)} geometries are done")
    waiting.sort(key=_cost, reverse=True)
    for done, (job, _) in enumerate(zip(waiting, map_processes(_run, waiting, workers), strict=True), 1):
        progress.say(f"trained {job.settings.architecture.geometry} ({done} of {len(waiting)})")

    with atomic(output, replace_folder=overwrite) as draft:
        draft.mkdir()
        summary = write_tables([job.folder(signal) for signal in signals for job in jobs], draft)
        record = {"sources": sample.sources, "jets": sample.sizes, "seed": seed, "settings": settings}
        (draft / "scan.json").write_bytes(msgspec.json.format(msgspec.json.encode(record)))
    workspace.discard()
    return summary


def _cost(job: _Job) -> tuple[int, int]:
    """The slowest go first, so that no worker is left alone at the end."""
    signature = Signature.parse(job.settings.architecture.geometry)
    return sum(1 + (factor.kind != "R") for factor in signature.factors), sum(signature.dimensions)


def _check_destination(folder: Path, overwrite: bool) -> None:
    if not overwrite:
        refuse_existing(folder)
    elif folder.is_file() or (
        (held := {f.name for f in folder.glob("*")}) and (held - _CONTENTS or SUMMARY not in held)
    ):
        raise GyrotrackError(f"{folder}: holds something other than a scan; choose another name")
