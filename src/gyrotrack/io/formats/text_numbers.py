"""Numbers as people and other programs write them, where Arrow's own parser gives up."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.columns import NO_ID, is_missing, whole_numbers

# What R, pandas, databases and spreadsheets write for a missing value.
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_NO_NUMBER = pa.array([*MISSING_WORDS, "None", "--"])  # the last is a masked value as NumPy prints it
_INTEGER = r"-?\d+"
# Whole numbers as pandas, NumPy and R write floats, with every digit. A spreadsheet's rounded 4.5036E+15 is not one.
_WHOLE_FLOAT = r"-?\d+\.0*|-?\d\.\d{15,}e\+\d+|-?\de\+0\d"
_REAL = r"(?i)-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)"


class BadCell(GyrotrackError):
    """The cell in `row`, from 0, is not what its column needs."""

    def __init__(self, needed: str, row: int) -> None:
        super().__init__(needed)
        self.row = row


def parse_numbers(cells: pa.Array, data_type: pa.DataType, decimal_comma: bool) -> pa.Array:
    """A column of texts as `data_type`, with null for what is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, _NO_NUMBER), pa.scalar(None, pa.string()), cells)
    cells = pc.replace_substring(pc.utf8_ltrim(cells, "+"), "−", "-")
    if decimal_comma:
        _require(pc.invert(pc.match_substring(cells, ".")), "a decimal comma, as in other cells,")
        cells = pc.replace_substring(cells, ",", ".")
    if pa.types.is_integer(data_type):
        return _integers(cells)
    for word, value in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), value, cells)
    _require(_matches(cells, _REAL), "a number")
    return cells.cast(data_type)


def _integers(cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.equal(cells, str(NO_ID)), "-1", cells)
    is_integer = _matches(cells, _INTEGER)
    if pc.all(is_integer, min_count=0).as_py():
        # Numbers of as many digits compare as their texts do.
        digits = pc.utf8_lpad(pc.utf8_ltrim(cells, "-0"), 19, "0")
        fits = pc.and_(pc.equal(pc.utf8_length(digits), 19), pc.less(digits, str(2**63)))
        _require(fits, "an id below 2⁶³")
        return cells.cast(pa.int64())
    _require(pc.or_(is_integer, _matches(cells, _WHOLE_FLOAT)), "a whole number with all its digits")
    return pa.array(whole_numbers(cells.cast(pa.float64()).fill_null(0)), mask=is_missing(cells))


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _require(good: pa.Array, needed: str) -> None:
    bad = ~good.fill_null(True).to_numpy(zero_copy_only=False)
    if np.any(bad):
        raise BadCell(needed, int(bad.argmax()))
