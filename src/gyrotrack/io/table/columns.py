"""One column of a batch, as Arrow holds it: with a value in each row, or a list."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gyrotrack.core.errors import GyrotrackError

NO_ID = 2**64 - 1  # an unsigned −1, which ACTS and others write for none
NO_SHORT_ID = (
    2**32 - 1
)  # the same in 32 bits. An event or a hit may have this number, but no particle or label


def plain_column(column: pa.Array) -> pa.Array:
    """Without the extension type that Awkward wraps its columns in."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def is_list(column: pa.Array) -> bool:
    return isinstance(plain_column(column), pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def list_sizes(column: pa.Array) -> np.ndarray:
    """(rows,) the lengths of a column's lists, with 0 for a null."""
    sizes = pc.list_value_length(plain_column(column))
    if sizes.null_count:
        sizes = sizes.fill_null(0)
    return sizes.to_numpy()


def flat(column: pa.Array) -> pa.Array:
    """The entries of its lists end to end, or its values."""
    return plain_column(plain_column(column).flatten() if is_list(column) else column)


def as_lists(sizes: np.ndarray, values: Any) -> pa.Array:
    """`values` cut into lists of those `sizes`."""
    return pa.LargeListArray.from_arrays(np.r_[0, sizes.cumsum(dtype=np.int64)], values)


def shaped_like(column: pa.Array, values: Any) -> pa.Array:
    """`values`, one for each of `flat(column)`, in lists if `column` has lists."""
    if is_list(column):
        return as_lists(list_sizes(column), values)
    return values if isinstance(values, pa.Array) else pa.array(values)


def rows_within(places: pa.Array, target: pa.Array, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Lists of `places` in the same rows' lists of `target`, as indices into `flat(target)`. Only those `chosen`."""
    sizes = list_sizes(target)
    row = np.repeat(np.arange(len(sizes)), list_sizes(places))[chosen]
    place = flat(places).to_numpy()[chosen]
    if np.any((place < 0) | (place >= sizes[row])):
        raise GyrotrackError("has an index that points past what its event holds")
    return (sizes.cumsum() - sizes)[row] + place


def is_missing(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False)


def floats(column: pa.Array) -> np.ndarray:
    """As float64, with NaN for a null."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def whole_numbers(column: pa.Array) -> np.ndarray:
    """A column with no nulls as int64, with −1 for `NO_ID`. An id that has been through a float must be exact."""
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        if np.any(np.spacing(np.abs(values)) > 1):
            raise GyrotrackError("holds ids as floats too large to be exact; store them as integers")
        if np.any(broken := ~np.isfinite(values) | (values != np.round(values))):
            raise GyrotrackError(f"holds {values[broken.argmax()]}, where a whole number is needed")
    if column.type == pa.uint64():
        values = column.to_numpy()
        if np.any(too_large := (values >= 2**63) & (values != NO_ID)):
            raise GyrotrackError(f"holds the id {values[too_large.argmax()]}, and ids must be below 2⁶³")
        return values.view(np.int64)
    return column.cast(pa.int64()).to_numpy()
