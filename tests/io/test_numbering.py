"""Which number an event gets, that no two events merge, and how streams of events are paired."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from toy_files import NESTED, save

from gyrotrack import GyrotrackError
from gyrotrack.core.events import Particles
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import read_hits
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.names import Names
from gyrotrack.io.numbering import EventLookup, events_of
from gyrotrack.io.table.memory import as_points

POINTS = dict.fromkeys("xyz", np.ones(4))
LISTS = dict.fromkeys("xyz", ak.Array([[1.0], [2.0]]))
PAIRS = np.array([5, 5, 6, 6])


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize(
    ("name", "columns", "own"),
    [
        ("a.csv", POINTS | {"event_id": PAIRS}, [5, 6]),
        ("a.csv", POINTS, [0]),
        ("lists.parquet", LISTS, [0, 1]),
    ],
)
def test_a_number_at_any_position_follows_from_that_at_the_first(tmp_path, name, columns, own, by_file):
    file = save(tmp_path, name, columns)
    first, later = (list(read_hits(file, names=Names(by_file=by_file), position=at)) for at in (0, 3))
    assert [event.event_id for event in first] == own
    assert [event.event_id for event in later] == [event.event_id + 3 * event.stride for event in first]


def test_a_file_with_no_number_takes_its_place_and_no_number_comes_twice(tmp_path):
    for name in ("a.csv", "hits-7.csv", "b.csv", "hits-2.csv"):
        pd.DataFrame(POINTS).to_csv(tmp_path / name)
    events = events_of([tmp_path / n for n in ("a.csv", "hits-7.csv", "b.csv", "hits-2.csv")], read_hits)
    found = [next(events) for _ in range(3)]
    assert [(event.event_id, event.numbered) for event in found] == [(0, False), (7, True), (2, False)]
    with pytest.raises(GyrotrackError, match=r"hits-2\.csv: is event 2, as is .*b\.csv"):
        next(events)


@pytest.mark.parametrize("name", ["lists.parquet", "lists-ttree.root"])
def test_a_skim_that_kept_nothing_holds_no_event(tmp_path, name):
    NESTED[name](tmp_path / name, {axis: column[:0] for axis, column in LISTS.items()})
    assert not list(read_hits(tmp_path / name, position=1))


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("column", ["event", "Evt", "eventNumber", "ievt", "event_nr", "mc_event_id"])
def test_events_under_another_name_are_never_merged(tmp_path, file, column):
    file = save(tmp_path, file, POINTS | {column: PAIRS})
    with pytest.raises(GyrotrackError, match=f"--column event_id={column}"):
        list(read_hits(file))
    assert [event.event_id for event in read_hits(file, names=Names.parse(f"event_id={column}"))] == [5, 6]
    assert [len(event.xyz) for event in read_hits(file, names=Names.parse("event_id=none"))] == [4]


def test_columns_that_hide_no_events_are_let_be(tmp_path):
    others = {"event": np.full(4, 3), "edep_ev": PAIRS, "event_weight": PAIRS, "run": np.full(4, 1)}
    assert len(list(read_hits(save(tmp_path, "a.csv", POINTS | others)))) == 1
    numbered = POINTS | {"event_id": PAIRS, "run": PAIRS, "evt": np.arange(4)}
    assert len(list(read_hits(save(tmp_path, "a.csv", numbered)))) == 2


def test_nor_are_runs_jets_or_events_in_memory_merged(tmp_path):
    with pytest.raises(GyrotrackError, match="events of different runs would be merged"):
        list(read_hits(save(tmp_path, "a.csv", POINTS | {"event_id": np.full(4, 1), "Run": PAIRS})))
    with pytest.raises(GyrotrackError, match="--column event_id=event"):
        jet_sources({"part_px": np.ones(4), "jet_id": np.zeros(4, int), "event": PAIRS})
    with pytest.raises(GyrotrackError, match="give one event at a time"):
        as_points(pd.DataFrame(POINTS | {"event_id": PAIRS}), "xyz")
    with pytest.raises(GyrotrackError, match="entry speaks of several events"):
        as_points(ak.to_dataframe(ak.Array(LISTS)), "xyz")
    assert as_points(pd.DataFrame(POINTS | {"event_id": 5}), "xyz").shape == (4, 3)


def event(number, numbered=True):
    return Particles(f"file {number}", number, {}, numbered)


def test_events_pair_in_any_order_and_are_read_no_further_than_needed():
    coming = iter([event(number) for number in (4, 2, 9, 7, 1)])
    lookup = EventLookup(coming)
    assert [lookup.take(event(number)).event_id for number in (9, 4)] == [9, 4]
    assert next(coming).event_id == 7
    assert lookup.take(event(3)) is None
    with pytest.raises(GyrotrackError, match="is event 9"):
        lookup.take(event(9))


def test_an_event_with_no_number_pairs_with_a_lone_one_but_only_once():
    assert EventLookup([event(21000)]).take(event(0, numbered=False)).event_id == 21000
    assert EventLookup([event(21000)]).take(event(0)) is None
    lookup = EventLookup([event(0, numbered=False)])
    assert lookup.take(event(5)).event_id == 0
    with pytest.raises(GyrotrackError, match="may go with file 5 or with file 6"):
        lookup.take(event(6))


@pytest.mark.parametrize("name", ["nEvent", "EventNo.", "event_key", "luminosityBlock"])
def test_further_spellings_hide_no_events_either(tmp_path, name):
    with pytest.raises(GyrotrackError, match="would be merged"):
        list(read_hits(save(tmp_path, "a.csv", POINTS | {name: PAIRS})))


def test_a_table_that_pandas_partitioned_by_event_keeps_its_numbers(tmp_path):
    pd.DataFrame(POINTS | {"x": range(len(PAIRS)), "event_id": PAIRS}).to_parquet(
        tmp_path, partition_cols=["event_id"]
    )
    assert [event.event_id for event in events_of(find_files(tmp_path, "hits"), read_hits)] == [5, 6]


def test_an_index_that_pandas_stores_as_a_range_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr("gyrotrack.io.table.reading.BATCH_ROWS", 3)
    file = tmp_path / "a.parquet"
    pd.DataFrame(POINTS, pd.RangeIndex(0, 8, 2, name="hit_id")).to_parquet(file)
    assert [event.hit_id.tolist() for event in read_hits(file)] == [[0, 2, 4, 6]]
    pd.DataFrame(POINTS, pd.RangeIndex(5, 9, name="event_id")).to_parquet(file)
    assert [event.event_id for event in read_hits(file)] == [5, 6, 7, 8]


def test_a_root_file_from_the_grid_is_not_passed_over(tmp_path):
    save(tmp_path, "ttree.root", POINTS).rename(tmp_path / "a.root.1")
    save(tmp_path, "ttree.root", POINTS)
    assert [len(event.xyz) for event in events_of(find_files(tmp_path, "hits"), read_hits)] == [4, 4]
