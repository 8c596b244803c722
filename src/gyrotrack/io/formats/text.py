"""Delimited text as people save it: any usual separator or letter case, empty rows, comments, a title on top.

A clean block goes straight to Arrow's parser. Any other is first rid of its comments and empty rows, which are the
only lines ever left out. If Arrow still cannot read it, its cells are taken as texts and converted here.
"""

import csv
import gzip
import io
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gyrotrack.core.errors import GyrotrackError, error_context
from gyrotrack.io.formats.archives import File, open_file, packed_size
from gyrotrack.io.formats.text_header import TextHeader, find_header, is_number, split_cells
from gyrotrack.io.formats.text_numbers import BadCell, parse_numbers
from gyrotrack.io.names import PADDING, plain_name
from gyrotrack.io.table.columns import is_missing
from gyrotrack.io.table.limits import check_unpacked
from gyrotrack.io.table.source import Table, Types

HEADER_BYTES = 1 << 16  # how far down a header is looked for
BLOCK_BYTES = 1 << 24  # parsed at a time, and so the longest line; the truth of an event at pile-up 200 fits
# Comments and rows of empty cells, each of which costs a call. A spreadsheet has no more rows.
MAX_SKIPPED = 1 << 20
QUOTED_CHARACTERS = 80  # of a line or cell in a message

_IF_JOINED = "give files that were joined one by one, or remove the line if an event_id tells them apart"
_NO_DATA = re.compile(rb'\n(?:[ \t]*#[^\n]*|(?:[,;|\t ]|"")++(?![^\n]))')
_FIRST_ROW = re.compile(rb"\n[ \t]*([^#\s,;|][^\n]*)")  # that has a first cell
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # such as #DIV/0! and #NAME?


def open_text(file: File, wanted: Collection[str]) -> Table:
    """The header is the line that has most of the plain names in `wanted`."""
    with closing(_blocks(file, 0, HEADER_BYTES)) as blocks:
        header = find_header(next(blocks, b""), wanted)

    def read(types: Types, rows: int) -> Iterator[pa.RecordBatch]:
        parser = _BlockParser(header, types)
        for block in _whole_lines(_blocks(file, header.end, BLOCK_BYTES)):
            yield from parser.parse(block).combine_chunks().to_batches(rows)

    return Table(header.names, None, read)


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
        is_last = len(block) < BLOCK_BYTES
        end = len(block) if is_last else 1 + max(block.rfind(b"\n"), block.rfind(b"\r"))
        if not end:
            raise GyrotrackError(f"has a line of over {BLOCK_BYTES >> 20} MB, which is the limit")
        yield rest + block[:end]
        rest = block[end:]
    yield rest


class _BlockParser:
    """The blocks of one file, in order."""

    def __init__(self, header: TextHeader, types: Types) -> None:
        self.header = header
        self.types = dict(types)
        self.decimal_comma = False
        self.has_quotes = False
        self.rows_before = 0
        self.skipped = 0

    def parse(self, block: bytes) -> pa.Table:
        if self.header.separator == " ":
            block = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", block))
        self.has_quotes = b'"' in block
        table = None
        if b"#" not in block:
            table = self._if_plain(block)
        if table is None or _has_null_row(table):
            block = self._only_data(block)
            table = self._if_plain(block)
        if table is None:
            table = self._converted(block)
        self._refuse_second_header(table)
        if self.has_quotes and len(table) < block.count(b"\n"):
            self._refuse_swallowed_rows(block)
        self.rows_before += len(table)
        return table

    def _read(self, block: bytes, types: Types) -> pa.Table:
        if not block or block.isspace():
            return pa.schema(types).empty_table()
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=self.header.names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self.header.separator, newlines_in_values=self.has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                decimal_point="," if self.decimal_comma else ".",
            ),
        )

    def _if_plain(self, block: bytes) -> pa.Table | None:
        with suppress(pa.ArrowInvalid):
            return self._read(block, self.types)
        return None

    def _only_data(self, block: bytes) -> bytes:
        """Without comments, and rows in which every cell is empty."""
        block = b"\n" + block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        first_row = _FIRST_ROW.search(block)
        first_cells = self._cells(first_row[1]) if first_row else []
        begins_with_numbers = bool(first_cells) and is_number(first_cells[0])

        def skip(match: re.Match[bytes]) -> bytes:
            self.skipped += 1
            if self.skipped > MAX_SKIPPED:
                raise GyrotrackError(f"has over {MAX_SKIPPED:,} comments and empty rows, which is the limit")
            if (line := match[0].strip()).startswith(b"#"):
                self._check_comment(line, begins_with_numbers)
            return b""

        return _NO_DATA.sub(skip, block)

    def _cells(self, line: bytes) -> list[str]:
        return split_cells(line.decode(errors="replace"), self.header.separator)

    def _check_comment(self, line: bytes, begins_with_numbers: bool) -> None:
        """Refuse a line with a # that is a header, as numpy.savetxt's are, or that may be data, as with #ff0000."""
        if [cell.strip(PADDING) for cell in self._cells(line.lstrip(b"# "))] == self.header.names:
            raise GyrotrackError(f"repeats its header in a comment; {_IF_JOINED}")
        cells = self._cells(line)
        fits = len(cells) == len(self.header.names) and any(map(is_number, cells[1:]))
        if fits and (not begins_with_numbers or _SPREADSHEET_ERROR.fullmatch(cells[0])):
            raise GyrotrackError(
                f"has a row that may be a comment or data: {line.decode(errors='replace')[:QUOTED_CHARACTERS]}; "
                "delete it, or put its first cell in quotes"
            )

    def _converted(self, block: bytes) -> pa.Table:
        try:
            texts = self._read(block, dict.fromkeys(self.types, pa.string())).combine_chunks()
        except pa.ArrowInvalid as error:
            raise GyrotrackError(self._in_our_terms(str(error))) from error
        self._refuse_second_header(texts)
        numeric = {name: texts[name].chunk(0) for name in self.types if self.types[name] != pa.string()}
        if self.header.separator != ",":
            self.decimal_comma = any(
                pc.any(pc.match_substring(cells, ",")).as_py() for cells in numeric.values()
            )
        columns = {name: texts[name] for name in self.types}
        for name, cells in numeric.items():
            with error_context(f"column {name}", pa.ArrowInvalid):
                try:
                    columns[name] = parse_numbers(cells, self.types[name], self.decimal_comma)
                except BadCell as bad:
                    raise GyrotrackError(
                        f"data row {self.rows_before + bad.row + 1} holds "
                        f"{cells[bad.row].as_py()[:QUOTED_CHARACTERS]}, where {bad} is needed"
                    ) from None
        return pa.table(columns)

    def _in_our_terms(self, message: str) -> str:
        """Arrow counts columns from 0, and rows from the start of the block."""
        message = re.sub(
            r"In CSV column #(\d+)", lambda at: f"column {self.header.names[int(at[1])]}", message
        )
        message = re.sub(r"Row #(\d+)", lambda at: f"data row {self.rows_before + int(at[1])}", message)
        return message[: 5 * QUOTED_CHARACTERS]

    def _refuse_second_header(self, table: pa.Table) -> None:
        """Files that were joined end to end hold different events, which nothing may tell apart."""
        if not all(pa.types.is_string(column.type) for column in table.columns):
            return
        repeats = np.ones(len(table), bool)
        for name in table.column_names:
            cells = pc.ascii_lower(pc.utf8_trim(table[name], PADDING))
            spellings = pa.array([name.lower(), plain_name(name)])
            repeats &= pc.is_in(cells, spellings).to_numpy(zero_copy_only=False)
        if repeats.any():
            row = self.rows_before + repeats.argmax() + 1
            raise GyrotrackError(f"repeats its header in data row {row}; {_IF_JOINED}")

    def _refuse_swallowed_rows(self, block: bytes) -> None:
        """A quote that is never closed takes the rows after it into one cell."""
        separator = self.header.separator
        text = io.StringIO(block.decode(errors="replace"), newline="")
        rows = filter(None, csv.reader(text, delimiter=separator))
        for number, cells in enumerate(rows, self.rows_before + 1):
            for cell in cells:
                later_lines = cell.splitlines()[1:] if "\n" in cell else ()
                if any(line.count(separator) >= len(self.header.names) - 1 for line in later_lines):
                    raise GyrotrackError(f"data row {number} opens a quote that takes in the rows after it")


def _has_null_row(table: pa.Table) -> bool:
    """Whether a row is empty in all of the columns that were read."""
    if not all(column.null_count for column in table.columns):
        return False
    return bool(np.all([is_missing(column) for column in table.columns], axis=0).any())
