from collections import namedtuple

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from gyrotrack import Clusterer, GyrotrackError, Tracker
from gyrotrack.applications.jobs import simulate_piece
from gyrotrack.io.hits import read_hits
from gyrotrack.io.table.memory import as_array, as_points
from gyrotrack.tracking.demo import EVENT


def bare(columns):
    return np.stack(list(columns.values()), 1)


KINDS = {
    "torch": lambda columns: torch.tensor(bare(columns), requires_grad=True),
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "pandas": lambda columns: pd.DataFrame(columns),
    "pandas without names": lambda columns: pd.DataFrame(bare(columns)),
    "arrow": lambda columns: pa.table(columns),
    "arrow lists": lambda columns: pa.array(bare(columns).tolist()),
    "awkward": lambda columns: ak.Array(columns),
    "awkward lists": lambda columns: ak.Array(bare(columns).tolist()),
    "one event of awkward": lambda columns: ak.Array({n: c[None] for n, c in columns.items()})[0],
    "dict of tensors": lambda columns: {name: torch.tensor(c) for name, c in columns.items()},
}


@pytest.fixture(scope="module")
def finders():
    xyz, cloud = next(read_hits(EVENT)).xyz, simulate_piece("calorimeter", 0, range(1))
    wedge = xyz[np.abs(np.arctan2(xyz[:, 1], xyz[:, 0])) < 0.3]
    clusterer = Clusterer.load("calorimeter")
    given = dict(zip("xyz", wedge.T, strict=True)), {name: cloud[name] for name in clusterer.columns}
    return [(m, c, m.find(bare(c))) for m, c in zip((Tracker.load("fast"), clusterer), given, strict=True)]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_finders_take_any_array_library(finders, make):
    for model, columns, expected in finders:
        assert expected.max() > 0
        np.testing.assert_array_equal(model.find(make(columns)), expected)


def test_named_columns_may_come_in_any_order_and_case_among_others():
    assert as_points(pd.DataFrame({"Y": [2], "note": ["a"], "x": [1]}), "xy").tolist() == [[1, 2]]


def test_so_may_records_that_numpy_would_take_in_their_order():
    hit = namedtuple("hit", ["y", "x"])
    for points in ([hit(2, 1)], hit([2], [1]), [{"y": 2, "x": 1}], pa.array([{"y": 2, "x": 1}])):
        assert as_points(points, "xy").tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "make",
    [
        torch.tensor,
        pd.Series,
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: pa.chunked_array([ids]),
        ak.Array,
    ],
)
def test_ids_stay_exact(make):
    assert as_array(make([2**62, 2**62 + 1])).tolist() == [2**62, 2**62 + 1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pd.DataFrame({"X": [1], "t": [1]}), "has no column y"),
        (pa.table({"x": [1, None], "y": [1, 2]}), "index 1 has no value"),
        ({"x": pd.Series([1, None], dtype="Int64"), "y": [1, 2]}, "index 1 has no value"),
        (pa.array([[1, 2], [3]]), "one event at a time"),
        (ak.Array([[1, 2], [3]]), "points must be numbers"),
    ],
)
def test_what_is_no_table_of_points_is_refused(data, cause):
    with pytest.raises(GyrotrackError, match=cause):
        as_points(data, "xy")
