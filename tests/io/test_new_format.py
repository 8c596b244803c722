"""A format of one's own takes a function that opens it as a `Table`, and one line that chooses it."""

import json

import pyarrow as pa

from gyrotrack.io.formats.archives import open_file
from gyrotrack.io.hits import read_hits
from gyrotrack.io.names import Names
from gyrotrack.io.table import reading
from gyrotrack.io.table.source import Table


def open_json(file, names):
    """A JSON object with a list for each column."""
    with open_file(file) as stream:
        whole = pa.table(json.load(stream))

    def read(types, rows):
        return iter(whole.select(list(types)).to_batches(rows))

    return Table(whole.column_names, len(whole), read)


def test_a_new_format_gets_names_units_and_events(tmp_path, monkeypatch):
    monkeypatch.setitem(reading.OPENERS, (".json",), open_json)
    columns = {"evt": [3, 4], "X": [1, 2], "y": [0, 0], "z": [0, 0]}
    (tmp_path / "a.json").write_text(json.dumps(columns))
    events = read_hits(tmp_path / "a.json", names=Names.parse("event_id=evt", "cm"))
    assert [(event.event_id, event.xyz[0, 0]) for event in events] == [(3, 10), (4, 20)]
