"""Every reader on a tiny, a usual and a tenfold input, beside the bare library's read of the same columns."""

import argparse
import os
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import uproot

from benchmarks.measure import print_table
from gyrotrack.core.processes import process_pool
from gyrotrack.io.formats import (
    root,  # noqa: F401  Imported here, so that no read is charged for it.
)
from gyrotrack.io.hits import read_hits
from gyrotrack.io.jet_layouts import MOMENTA
from gyrotrack.io.jets import jet_sources, particles_of
from gyrotrack.io.table.writers import write_table

EVENT_HITS, JET_PARTICLES = 100_000, 40
HITS, JETS = (1000, 200_000, 2_000_000), (10, 5_000, 50_000)


def hits(count: int) -> dict[str, np.ndarray]:
    xyz = np.random.default_rng(0).normal(0, 500, (3, count)).round(3).astype(np.float32)
    return {"event_id": np.arange(count) // EVENT_HITS, **dict(zip("xyz", xyz, strict=True))}


def events(count: int) -> dict[str, ak.Array]:
    return {axis: ak.unflatten(hits(count)[axis], min(count, EVENT_HITS)) * 1 for axis in "xyz"}


def padded_jets(count: int, slots: int) -> np.ndarray:
    jets = np.zeros((count, slots, 4), np.float32)
    jets[:, :JET_PARTICLES] = np.random.default_rng(0).random((count, JET_PARTICLES, 4), np.float32)
    return jets


def jets(count: int) -> dict[str, ak.Array]:
    values = padded_jets(count, JET_PARTICLES)
    return {name: ak.unflatten(values[..., i].ravel(), JET_PARTICLES) for i, name in enumerate(MOMENTA)}


def write_root(kind: str, columns: Callable[[int], dict], file: Path, count: int) -> None:
    whole = {name: ak.from_regular(ak.Array(c), None) for name, c in columns(count).items()}
    rows = len(next(iter(whole.values())))
    step = max(1, rows // 20)
    with uproot.recreate(file, compression=uproot.LZ4(1)) as opened:
        getattr(opened, kind)("tree", {name: c[:step] for name, c in whole.items()})
        for start in range(step, rows, step):
            opened["tree"].extend({name: c[start : start + step] for name, c in whole.items()})


def write_hdf5(file: Path, count: int) -> None:
    with h5py.File(file, "w") as opened:
        opened.update(hits(count))


def write_top(file: Path, count: int) -> None:
    names = [f"{name}_{i}" for i in range(200) for name in ("E", "PX", "PY", "PZ")]
    frame = pd.DataFrame(padded_jets(count, 200).reshape(count, -1), columns=names)
    with warnings.catch_warnings(action="ignore"):
        frame.to_hdf(file, key="table", format="table", complib="blosc", complevel=1, index=False)


def write_acts(file: Path, count: int) -> None:
    columns = hits(count)
    write_table(file, {"geometry_id": columns["event_id"], **{f"t{axis}": columns[axis] for axis in "xyz"}})


def bare_csv(file: Path) -> Any:
    return pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False))


def bare_root(file: Path) -> Any:
    return uproot.open(file)["tree"].arrays()


def bare_hdf5(file: Path) -> Any:
    with h5py.File(file) as opened:
        return [array[:] for array in opened.values()]


def bare_numpy(file: Path) -> Any:
    return dict(np.load(file))


def our_hits(file: Path) -> None:
    deque(read_hits(file), 0)


def our_jets(file: Path) -> None:
    deque(jet_sources(file)[0].batches(MOMENTA, partial(particles_of, branches=MOMENTA)), 0)


class Case(NamedTuple):
    label: str
    name: str
    write: Callable[[Path, int], object]
    bare: Callable[[Path], object]
    ours: Callable[[Path], None] = our_hits


def flat(file: Path, count: int) -> None:
    write_table(file, hits(count))


def lists(columns: Callable[[int], dict], file: Path, count: int) -> None:
    ak.to_parquet(ak.from_regular(ak.Array(columns(count)), None), file, extensionarray=False)


CASES = (
    Case("Hits, CSV", "a.csv", flat, bare_csv),
    Case("Hits, gzipped CSV", "a.csv.gz", flat, bare_csv),
    Case("Hits, ACTS CSV", "event000000000-hits.csv", write_acts, bare_csv),
    Case("Hits, Parquet", "a.parquet", flat, pq.read_table),
    Case("Hits, ColliderML", "b.parquet", partial(lists, events), pq.read_table),
    Case("Hits, TTree", "a.root", partial(write_root, "mktree", events), bare_root),
    Case("Hits, RNTuple", "b.root", partial(write_root, "mkrntuple", events), bare_root),
    Case("Hits, HDF5", "a.h5", write_hdf5, bare_hdf5),
    Case("Hits, NumPy", "a.npz", lambda file, count: np.savez(file, **hits(count)), bare_numpy),
    Case("Jets, Parquet", "c.parquet", partial(lists, jets), pq.read_table, our_jets),
    Case("Jets, TTree", "c.root", partial(write_root, "mktree", jets), bare_root, our_jets),
    Case("Jets, RNTuple", "d.root", partial(write_root, "mkrntuple", jets), bare_root, our_jets),
    Case("Jets, top tagging", "b.h5", write_top, partial(pd.read_hdf, key="table"), our_jets),
    Case("Jets, quark/gluon", "b.npz", lambda f, n: np.savez(f, X=padded_jets(n, 140)), bare_numpy, our_jets),
)


def status_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1e3


def cost(read: Callable[[Path], object], file: Path) -> str:
    """CPU time, and on Linux how far resident memory rose."""
    pa.default_memory_pool().release_unused()
    if linux := sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before, start = linux and status_mb("VmRSS"), time.process_time()
    read(file)
    spent = f"{1e3 * (time.process_time() - start):.0f} ms"
    return spent + (f", {status_mb('VmHWM') - before:.0f} MB" if linux else "")


def rows(folder: Path) -> Iterator[list[str]]:
    # Another process reads, with an allocator that gives memory back, so that no read lives on what another freed.
    os.environ.update(MALLOC_MMAP_THRESHOLD_="1048576", MALLOC_TRIM_THRESHOLD_="1048576")
    with process_pool(1, 1) as reader:
        for case in CASES:
            cells, file = [], folder / case.name
            for size, count in enumerate(HITS if case.ours is our_hits else JETS):
                case.write(file, count)
                for read in (case.ours, case.bare) if not size else ():
                    reader.submit(cost, read, file).result()
                cells += [reader.submit(cost, read, file).result() for read in (case.ours, case.bare)]
                file.unlink()
            yield [case.label, *cells]


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(prog="python -m benchmarks files", description=__doc__).parse_args(arguments)
    print(
        "Tiny, usual and tenfold: {:,}, {:,} and {:,} hits, or {:,}, {:,} and {:,} jets".format(*HITS, *JETS)
    )
    with TemporaryDirectory() as folder:
        print_table(
            ["Input", "Tiny", "Library", "Usual", "Library", "Tenfold", "Library"], rows(Path(folder))
        )
