"""Delimited text as people save it: any usual separator or letter case, empty rows, a title on top."""

import csv
import gzip
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from itertools import count

import pyarrow as pa
import pyarrow.csv

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.formats.archives import File, open_file, packed_size
from gyrotrack.io.names import plain_name
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, Types

SEPARATORS = ",;\t| "
# Integers as pandas and NumPy write floats, with every digit. A spreadsheet's rounded 4.5036E+15 is not one.
_WHOLE_FLOAT = re.compile(rb"-?\d+[.,]0+|-?\d\.\d{15,}e\+\d+")
_WORD = re.compile(r"[^\W\deE]")  # a line with no letter but an exponent's holds only numbers
HEADER_BYTES = 1 << 16  # how far down a header is looked for
BLOCK_BYTES = 1 << 24  # parsed at a time, and so the longest line; the truth of an event at pile-up 200 fits
MAX_SKIPPED = 1_000_000  # comments and short empty rows, each of which costs a call


def open_text(file: File, wanted: Collection[str]) -> Table:
    """The header is the line that has most of the plain names in `wanted`."""
    with closing(_blocks(file, 0, HEADER_BYTES)) as blocks:
        start, separator, names = _find_header(next(blocks, b""), wanted)

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        parser = _Parser(separator, names, types)
        for block in _whole_lines(_blocks(file, start, BLOCK_BYTES)):
            yield from parser(block).combine_chunks().to_batches(rows)

    return Table(names, None, read)


def _blocks(file: File, start: int, size: int) -> Generator[bytes, None, None]:
    with open_file(file) as raw, gzip.open(raw) if file.name.lower().endswith(".gz") else raw as stream:
        stream.read(start)
        while block := stream.read(size):
            if stream is not raw:
                check_unpacked(stream.tell(), min(raw.tell(), packed_size(file)))
            yield block


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        end = len(block) if len(block) < BLOCK_BYTES else 1 + max(block.rfind(b"\n"), block.rfind(b"\r"))
        if not end:
            raise GyrotrackError(f"has a line of over {BLOCK_BYTES >> 20} MB, which is the limit")
        yield rest + block[:end]
        rest = block[end:]
    yield rest


class _Parser:
    """Blocks of one file. The first that shows how ids and decimals are written settles it for the rest."""

    def __init__(self, separator: str, names: list[str], types: Types) -> None:
        self.separator, self.names, self.types = separator, names, dict(types)
        self.point: str | None = "." if separator == "," else None
        self.rows, self.skipped = 0, count()

    def __call__(self, body: bytes) -> pa.Table:
        if self.separator == " ":
            body = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", body))
        if not body or body.isspace():
            return pa.schema(self.types).empty_table()
        if not self.rows and (first := re.search(rb"[^\s,;|#].*", body[:HEADER_BYTES])):
            line = body[body.rfind(b"\n", 0, first.start()) + 1 : first.end()]
            for name, cell in zip(self.names, line.split(self.separator.encode()), strict=False):
                kind, cell = self.types.get(name), cell.strip(b' \t\r"')
                if kind == pa.int64() and _WHOLE_FLOAT.fullmatch(cell):
                    self.types[name] = pa.float64()
                elif kind in (pa.float64(), pa.float32()) and cell.lower() in (b"true", b"false"):
                    self.types[name] = pa.bool_()
        self.point = self.point or next((point for point in ".," if point.encode() in body), None)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body),
                pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.separator, invalid_row_handler=self._unless_blank),
                pyarrow.csv.ConvertOptions(
                    column_types=self.types,
                    include_columns=list(self.types),
                    null_values=[""],
                    strings_can_be_null=True,
                    decimal_point=self.point or ".",
                ),
            )
        except pa.ArrowInvalid as error:
            text = re.sub(
                r"In CSV column #(\d+)", lambda match: f"column {self.names[int(match[1])]}", str(error)
            )
            text = re.sub(r"Row #(\d+)", lambda match: f"data row {self.rows + int(match[1])}", text)
            raise GyrotrackError(text[:400]) from error
        self.rows += len(table)
        return table

    def _unless_blank(self, row: pyarrow.csv.InvalidRow) -> str:
        text = row.text.strip(SEPARATORS)
        return "skip" if (not text or text.startswith("#")) and next(self.skipped) < MAX_SKIPPED else "error"


def _find_header(data: bytes, wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The line that names most wanted columns: where it ends, its separator and its names."""
    best, found, end = (-1, 0), None, 0
    for line in data.splitlines(keepends=True)[:100]:
        end += len(line)
        text = line.decode("utf-8-sig", "replace").strip("#\r\n")
        if "\0" in text:
            raise GyrotrackError("is not UTF-8 text; save it as UTF-8 CSV")
        if best[0] > 0 and not _WORD.search(text):
            continue
        for separator in SEPARATORS if text.strip(SEPARATORS) else "":
            cells = csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True)
            names = [cell.strip('#"\ufeff \t\xa0') for cell in next(cells)]
            hits = len(set(map(plain_name, names)).intersection(wanted))
            rank = (hits, hits and len(names) > 1 and separator != " ")
            if rank > best or (hits and rank == best):
                best, found = rank, (end, separator, names)
    if found is None:
        raise GyrotrackError("is empty")
    return found
