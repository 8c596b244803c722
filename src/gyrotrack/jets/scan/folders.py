"""A scan's folder: its files, and how its tables are written and read back."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.core.outputs import FolderKind

SUMMARY = "summary.csv"
SEEDS = "seeds.csv"
ROC = "roc.csv"
TABLES = (SUMMARY, SEEDS, ROC)
FRONT = "front.csv"  # only in a search within a budget
ROUNDS = "rounds.csv"  # likewise
DESCRIPTION = "scan.json"
MODELS = "models"

FORMAT_VERSION = 2
FORMAT_1_STANDARD_ERRORS = 8**0.5  # in its `accuracy_error`, which resampled an eighth of the jets

_TEXT_COLUMNS = ("signal", "family", "geometry", "flat_geometry", "verdict", "model")
_QUOTE = "'"
_NEEDS_QUOTE = ("=", "+", "-", "@", "\t", "\r", _QUOTE)  # a spreadsheet would run such text as a formula

Row = dict[str, Any]


def write_rows(file: Path, rows: Sequence[Row]) -> None:
    """A CSV file, in which users' text stays text."""

    def cell(value: object) -> object:
        if isinstance(value, str) and value.startswith(_NEEDS_QUOTE):
            return _QUOTE + value
        return f"{value:.6g}" if isinstance(value, float) else value

    columns = list(dict.fromkeys(name for row in rows for name in row))
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)


def read_rows(file: Path) -> list[Row]:
    """What `write_rows` wrote. Numbers come as floats, and are None where a cell is empty."""

    def value(name: str, cell: str) -> str | float | None:
        if name not in _TEXT_COLUMNS:
            return float(cell) if cell else None
        return cell[1:] if cell.startswith(_QUOTE) and cell[1:].startswith(_NEEDS_QUOTE) else cell

    with (
        error_context(file, OSError, ValueError, TypeError, AttributeError, csv.Error),
        file.open(encoding="utf-8-sig", newline="") as stream,
    ):
        rows = [{name: value(name, cell) for name, cell in row.items()} for row in csv.DictReader(stream)]
        if not rows:
            raise GyrotrackError("has no rows")
    return rows


def is_scan(folder: Path) -> bool:
    return (folder / SUMMARY).is_file() and (folder / ROC).is_file()


@dataclass(frozen=True)
class StoredScan:
    """The tables of a scan's folder. `front` is empty unless the scan had a budget."""

    folder: Path
    summary: list[Row]
    roc: list[Row]
    front: list[Row]

    @classmethod
    def read(cls, folder: Path) -> "StoredScan":
        """Of any format. Errors come as one standard error."""
        summary = read_rows(folder / SUMMARY)
        description = folder / DESCRIPTION
        with error_context(description, OSError, ValueError):
            is_format_1 = description.exists() and "format_version" not in json.loads(
                description.read_bytes()
            )
        if is_format_1:
            for row in summary:
                row["accuracy_error"] /= FORMAT_1_STANDARD_ERRORS
        front = read_rows(folder / FRONT) if (folder / FRONT).exists() else []
        return cls(folder, summary, read_rows(folder / ROC), front)

    @property
    def references(self) -> list[Row]:
        """The summary's rows that others of their signal and dimension were compared with."""
        return [row for row in self.summary if row["gap"] == 0 and row["margin"] == 0]

    def reference_curves(self) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
        """By signal and geometry, the efficiencies of signal and background along each reference's ROC curve."""
        curves: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
        for reference in self.references:
            signal, geometry = reference["signal"], reference["geometry"]
            rows = [row for row in self.roc if (row["signal"], row["geometry"]) == (signal, geometry)]
            curves.setdefault(signal, {})[geometry] = (
                np.array([row["signal_efficiency"] for row in rows]),
                np.array([row["background_efficiency"] for row in rows]),
            )
        return curves

    def typical_models(self) -> list[Path]:
        """The folders of R4 and H4, which the paper draws, or else of each signal's last reference."""
        papers = [row for row in self.summary if row["geometry"] in ("R4", "H4")]
        rows = papers or {row["signal"]: row for row in self.references}.values()
        return [self.folder / row["model"] for row in rows]


def _files_of_format_1(folder: Path) -> list[Path]:
    """Such a folder has no record of its files, but its summary names the models that the scan wrote."""
    if not (is_scan(folder) and (folder / DESCRIPTION).is_file()):
        return []
    try:
        models = [folder / row["model"] for row in read_rows(folder / SUMMARY)]
    except (GyrotrackError, KeyError):
        return []
    tables = [folder / name for name in (*TABLES, FRONT, ROUNDS, DESCRIPTION)]
    own = [model for model in models if model.parent == folder / MODELS]
    return tables + [model / name for model in own for name in ("model.json", "weights.safetensors")]


SCAN_FOLDER = FolderKind("scan", (*TABLES, DESCRIPTION), _files_of_format_1)
