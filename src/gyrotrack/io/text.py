"""Delimited text as people save it: any usual separator or letter case, empty rows, a title on top."""

import csv
import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.csv

from gyrotrack.core.errors import GyrotrackError

SEPARATORS = ",;\t| "
# Integers as pandas and NumPy write floats, with every digit. A spreadsheet's rounded 4.5036E+15 is not one.
_WHOLE_FLOAT = re.compile(rb"-?\d+[.,]0+|-?\d\.\d{15,}e\+\d+")
HEADER_BYTES = 1 << 16  # how far down a header is looked for


def plain_name(name: str) -> str:
    """The spelling under which columns are compared: `" Hit ID"` is `hit_id`."""
    return re.sub(r"[\s-]+", "_", name.strip('#"\ufeff \t\xa0')).lower()


def parse_text(data: bytes, types: Mapping[str, pa.DataType]) -> tuple[list[str], pa.Table]:
    """All the header's names, and a table of those that are in `types`."""
    start, separator, names = _find_header(data, types)
    body = data[start:]
    if separator == " ":
        body = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", body))
    wanted = [name for name in names if name in types]
    if not wanted or not body or body.isspace():
        return names, pa.schema([(name, types[name]) for name in wanted]).empty_table()

    def unless_blank(row: pyarrow.csv.InvalidRow) -> str:
        text = row.text.strip(SEPARATORS)
        return "skip" if not text or text.startswith("#") else "error"

    first_row = re.search(rb"\S.*", body[:HEADER_BYTES])
    for name, cell in zip(names, first_row[0].split(separator.encode()) if first_row else (), strict=False):
        if name in types and _WHOLE_FLOAT.fullmatch(cell.strip()):
            types = {**types, name: pa.float64()}
    comma = separator != "," and b"," in body and b"." not in body
    try:
        return names, pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=unless_blank),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=wanted, null_values=[""], decimal_point=".,"[comma]
            ),
        )
    except pa.ArrowInvalid as error:
        named = re.sub(r"In CSV column #(\d+)", lambda match: f"column {names[int(match[1])]}", str(error))
        raise GyrotrackError(named.replace("Row #", "data row ")) from error


def _find_header(data: bytes, types: Mapping[str, pa.DataType]) -> tuple[int, str, list[str]]:
    """The line that names most wanted columns: where it ends, its separator and its names."""
    best, found, end = (-1, 0), None, 0
    for line in data[:HEADER_BYTES].splitlines(keepends=True)[:100]:
        end += len(line)
        text = line.decode("utf-8-sig", "replace").strip("#\r\n")
        if "\0" in text:
            raise GyrotrackError("is not UTF-8 text; save it as UTF-8 CSV")
        for separator in SEPARATORS if text.strip(SEPARATORS) else "":
            cells = csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True)
            names = [plain_name(cell) for cell in next(cells)]
            count = sum(name in types for name in set(names))
            rank = (count, count and len(names) > 1 and separator != " ")
            if rank > best or (count and rank == best):
                best, found = rank, (end, separator, names)
    if found is None:
        raise GyrotrackError("is empty")
    return found
