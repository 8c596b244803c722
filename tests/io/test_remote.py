"""Inputs on a server, which these tests start on the loopback interface."""

import gzip
import pickle
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_files import save

from gyrotrack import GyrotrackError
from gyrotrack.io.discovery import find_files
from gyrotrack.io.formats.archives import fingerprint
from gyrotrack.io.formats.remote import as_remote
from gyrotrack.io.hits import read_hits, read_labelled
from gyrotrack.io.identity import content_id
from gyrotrack.io.jets import jet_sources
from gyrotrack.io.table import limits
from gyrotrack.tracking.demo import EVENT

pytest.importorskip("aiohttp")
pytest.importorskip("requests")

XYZ = np.random.default_rng(0).integers(1, 99, (20, 3)) / 4
POINTS = dict(zip("xyz", XYZ.T.copy(), strict=True))


class Ranges(BaseHTTPRequestHandler):
    """Serves byte ranges of the files in its server's `folder`, which is all that S3 is asked for too."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        body = self.answer()
        self.server.sent += len(body)
        self.wfile.write(body)

    def answer(self):
        file = self.server.folder / urlsplit(self.path).path.removeprefix("/data/")
        status = self.server.failure or (200 if file.is_file() else 404)
        body = whole = file.read_bytes() if status == 200 else b""
        asked = status == 200 and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if asked else status)
        if asked:
            body = whole[int(asked[1]) : int(asked[2]) + 1]
            self.send_header(
                "Content-Range", f"bytes {asked[1]}-{int(asked[1]) + len(body) - 1}/{len(whole)}"
            )
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hash(whole)}"')
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.folder = tmp_path
        server.sent = 0
        server.failure = None
        server.url = f"http://127.0.0.1:{server.server_port}/data"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv.gz", "a.parquet", "ttree.root", "rntuple.root", "group.h5", "a.npz"]
)
def test_every_format_reads_as_from_the_disk(server, name):
    local = save(server.folder, name, POINTS)
    (file,) = find_files([f"{server.url}/{name}", Path(f"{server.url}/{name}")], "hits")
    np.testing.assert_array_equal(next(read_hits(pickle.loads(pickle.dumps(file)))).xyz, XYZ)
    assert content_id(file) == content_id(local)


@pytest.mark.parametrize("given", ["in/event7-hits.csv", "all.zip", "all.tar"])
def test_truth_is_found_beside_the_hits(server, given):
    (folder := server.folder / "in").mkdir()
    (folder / "event7-hits.csv").write_text("hit_id,x,y,z\n1,2,3,4\n")
    (folder / "event7-truth.csv").write_text("hit_id,particle_id\n1,5\n")
    for kind in ("zip", "tar"):
        shutil.make_archive(server.folder / "all", kind, folder)
    ((hits, truth),) = read_labelled(*find_files(f"{server.url}/{given}", "hits"))
    assert (hits.event_id, truth.particle_id.tolist()) == (7, [5])


def test_only_the_columns_that_are_read_are_fetched(server):
    ballast = np.random.default_rng(0).bytes(4 << 20)
    jets = pa.table({"other": [ballast], "part_px": [[1.0]]})
    pq.write_table(jets, server.folder / "a.parquet", write_statistics=False)
    (source,) = jet_sources(f"{server.url}/a.parquet")
    assert next(source.read(["part_px"])).to_pydict() == {"part_px": [[1]]}
    assert server.sent < len(ballast) / 4


def test_the_limits_hold_and_a_change_is_seen(server, monkeypatch):
    (server.folder / "a.csv.gz").write_bytes(gzip.compress(b"x,y,z\n" + b"1,1,1\n" * 100_000))
    before = fingerprint(as_remote(url := f"{server.url}/a.csv.gz"))
    monkeypatch.setattr(limits, "FREE_BYTES", 0)
    with pytest.raises(GyrotrackError, match="unpacks from"):
        list(read_hits(url))
    (server.folder / "a.csv.gz").write_bytes(gzip.compress(b"x,y,z\n" + b"2,2,2\n" * 100_000))
    assert fingerprint(as_remote(url)) != before


@pytest.mark.parametrize(
    ("failure", "cause"), [(None, "is not on the server"), (503, "cannot be fetched: status 503")]
)
@pytest.mark.parametrize("name", ["a.csv", "a.root", "a.zip"])
def test_a_failure_is_named_without_the_token(server, name, failure, cause):
    server.failure = failure
    with pytest.raises(GyrotrackError, match=f"/data/{name}: .*{cause}") as error:
        list(read_hits(*find_files(f"{server.url}/{name}?token=secret", "hits")))
    assert "secret" not in str(error.value)


def test_s3_reads_alike(server, monkeypatch):
    pytest.importorskip("s3fs")
    from fsspec.config import conf

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setitem(conf, "s3", {"anon": True, "endpoint_url": server.url.removesuffix("/data")})
    save(server.folder, "a.parquet", POINTS)
    np.testing.assert_array_equal(next(read_hits("s3://data/a.parquet")).xyz, XYZ)


def test_a_url_survives_being_made_a_path():
    for url in ("root://host:1094//store/a.root", "s3://bucket/a/b.parquet", "https://host/a.csv?key=1"):
        assert as_remote(Path(url)).url == url
    assert as_remote("root/a.root") is None


def test_the_commands_take_a_url(server, command, tmp_path):
    shutil.copy(EVENT, server.folder)
    for given, output in ((EVENT, "local.csv"), (f"{server.url}/{EVENT.name}", "remote.csv")):
        assert command("tracks", "find", given, "-o", tmp_path / output, "--model", "fast").status == 0
    assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()
