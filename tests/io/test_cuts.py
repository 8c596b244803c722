import numpy as np
import pytest

from gyrotrack import GyrotrackError
from gyrotrack.io.cuts import Cut

PT = np.array([300.0, 600, 700, 900])
ETA = np.array([0.5, -2.5, -1, 1.5])
FLAG = np.array([1.0, 0, 1, 0])
COLUMNS = {"pt": PT, "eta": ETA, "pass": FLAG, "Jet.n subjets": PT / 100, "Jet.log": ETA}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pt > 500 and abs(eta) < 2", (PT > 500) & (abs(ETA) < 2)),
        ("pt>500 && abs(eta)<2", (PT > 500) & (abs(ETA) < 2)),
        ("pt > 500 & abs(eta) < 2 | pass", (PT > 500) & (abs(ETA) < 2) | (FLAG > 0)),
        ("!pass || ~(pt >= 7e2)", (FLAG == 0) | (PT < 700)),
        ("500 < pt <= 700", (PT > 500) & (PT <= 700)),
        ("-eta**2 + sqrt(pt) / 10 > .5", -(ETA**2) + np.sqrt(PT) / 10 > 0.5),
        ("`Jet.n subjets` % 2 == 1 and Jet.log != -1", np.array([True, False, False, True])),
        ("pass == true", FLAG == 1),
        ("pt < 9**9**9", PT > 0),
    ],
)
def test_a_cut_means_what_numpy_says(text, expected):
    np.testing.assert_array_equal(Cut(text)(COLUMNS), expected)


def test_a_jet_that_lacks_a_value_fails_either_way():
    columns = {"pt": np.array([np.nan, 1, 3])}
    assert Cut("pt != 1")(columns).tolist() == Cut("not pt < 2")(columns).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "pt = 500",
        "pt >",
        "pt + 1",
        "bits & 4",
        "pt^2 > 1",
        "pt // 2 > 1",
        "cosh(eta) > 1",
        "pt[0] > 1",
        "sample == 'ttbar'",
        "(pt > 1",
        "1 > 0",
        "(" * 400 + "pt" + ")" * 400,
        "pt > 1 and " * 100 + "pt > 1",
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with pytest.raises(GyrotrackError, match="the cut"):
        Cut(text)
