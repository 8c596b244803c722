"""Which line of a text file is its header, and what separates its cells.

The header is the line above the data that names most of the wanted columns. Whatever lies above it is a title, so
a line there that looks like data is refused.
"""

import csv
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.names import PADDING, plain_name

SEPARATORS = ",;\t| "  # of two that suit a line alike, the earlier is taken
MAX_TITLE_LINES = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|n/?a", re.IGNORECASE)


class TextHeader(NamedTuple):
    """`end` is where the data begins, in bytes."""

    end: int
    separator: str
    names: list[str]


class _Rank(NamedTuple):
    """How well a line would serve as the header. Each field counts only where those before it are equal."""

    wanted_names: int
    has_clear_separator: bool  # a title's words are separated by spaces too
    is_uncommented: bool


def find_header(data: bytes, wanted: Collection[str]) -> TextHeader:
    """In the first bytes of a file. `wanted` are plain names."""
    header = None
    best_rank = _Rank(-1, False, False)
    uncommented = []
    end = 0
    for line in data.splitlines(keepends=True)[:MAX_TITLE_LINES]:
        end += len(line)
        text = line.decode("utf-8-sig", "replace").rstrip("\r\n")
        if "\0" in text:
            raise GyrotrackError("is not UTF-8 text; save it as UTF-8 CSV")
        if not text.strip(SEPARATORS + '"#'):
            continue
        is_comment = text.lstrip().startswith("#")  # as numpy.savetxt's header is
        if not is_comment:
            if header and best_rank.wanted_names > 0 and _is_data(text, header, wanted):
                break
            uncommented.append((end, text))
        separator, names = _split(text.lstrip("# ") if is_comment else text, wanted)
        count = _count(names, wanted)
        rank = _Rank(count, count > 0 and len(names) > 1 and separator != " ", not is_comment)
        # Of two lines that name as many columns, the upper is a title, unless the lower only repeats it.
        if header is None or rank > best_rank or (count and rank == best_rank and names != header.names):
            header = TextHeader(end, separator, names)
            best_rank = rank
    if header is None:
        raise GyrotrackError("is empty")
    for line_end, text in uncommented:
        if line_end < header.end and is_row_of_numbers(split_cells(text, header.separator), header):
            raise GyrotrackError(f"has a row of data above its header: {text[:80]}")
    return header


def split_cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = text.replace("\t", " ")
    return next(csv.reader([text.strip(" ")], delimiter=separator, skipinitialspace=True), [])


def is_number(cell: str) -> bool:
    """Or what stands in for one, such as NaN."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_row_of_numbers(cells: Sequence[str], header: TextHeader) -> bool:
    """Whether `cells` fit the header, and most are numbers."""
    return len(cells) == len(header.names) and 2 * sum(map(is_number, cells)) > len(cells)


def _is_data(text: str, header: TextHeader, wanted: Collection[str]) -> bool:
    cells = split_cells(text, header.separator)
    if len(cells) != len(header.names):
        return False
    under_wanted = [
        cell for cell, name in zip(cells, header.names, strict=True) if plain_name(name) in wanted
    ]
    return any(map(is_number, under_wanted)) or is_row_of_numbers(cells, header)


def _count(names: Sequence[str], wanted: Collection[str]) -> int:
    return len(set(map(plain_name, names)).intersection(wanted))


def _split(text: str, wanted: Collection[str]) -> tuple[str, list[str]]:
    """The separator that gives most wanted names, and all the names that it gives."""
    splits = [
        (separator, [cell.strip(PADDING) for cell in split_cells(text, separator)])
        for separator in SEPARATORS
    ]
    return max(splits, key=lambda split: (_count(split[1], wanted), len(split[1]) > 1 and split[0] != " "))
