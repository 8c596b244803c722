"""Time and memory of one clustering model. Memory is read from Linux's /proc."""

import multiprocessing
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace

from benchmarks.measure import command_cost, seconds
from gyrotrack import Clusterer
from gyrotrack.clustering.graph.inputs import canonical_order
from gyrotrack.clustering.labelled import LabelledCloud
from gyrotrack.clustering.training.batches import gather
from gyrotrack.clustering.training.trainer import batch_losses
from gyrotrack.core.devices import allowed_cores
from gyrotrack.io.table.writers import write_table

REPEATS = 5


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _step_bytes(name: str, cloud: LabelledCloud) -> float:
    """By how much all four losses and their gradients raise a new process's peak, per directed edge."""
    model = Clusterer.load(name, "cpu")
    settings, cloud = model.card.settings, cloud._replace(values=model.card.scaling.apply(cloud.values))
    settings = replace(settings, training=replace(settings.training, mixed_precision=False))
    cloud, rng = cloud.take(canonical_order(settings.inputs, cloud.values)), np.random.default_rng(0)
    for part in (cloud.patch(20, 3, rng), cloud):  # the first loads the compiled loops
        batch, before = gather([part], model.maker, 1), _resident("VmRSS")
        batch_losses(model.network, batch, settings, rng)[0].sum().backward()
    return (_resident("VmHWM") - before) / batch.graph.edges.numel()


def rows(name: str, usual: LabelledCloud, dense: LabelledCloud, peer: str | None) -> Iterator[list[str]]:
    model = Clusterer.load(name, "cpu")
    graph, node = model.graph(usual.values)
    yield ["Cores, and parameters", f"{allowed_cores()}, {model.card.training['parameters']:,}"]
    yield ["Pile-up 20: points, directed edges", f"{len(node):,}, {graph.edges.numel():,}"]
    model.find(usual.values)
    ours = median(seconds(model.find, usual.values) for _ in range(REPEATS))
    yield ["Pile-up 20: `find`", f"{ours:.2f} s"]
    with TemporaryDirectory() as scratch:
        event, table, result = (
            Path(scratch) / file for file in ("event.npz", "dense.parquet", "found.parquet")
        )
        if peer:
            in_order = usual.take(np.unique(node, return_index=True)[1])
            np.savez(event, points=in_order.values, edges=graph.edges.numpy(), label=in_order.label)
            command = [word.format(event=event) for word in shlex.split(peer)]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            theirs = float(re.findall(r"^seconds: (\S+)$", output, re.MULTILINE)[-1])
            yield ["Pile-up 20: the peer", f"{theirs:.1f} s, {theirs / ours:.1f} times as long"]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield [
                "Pile-up 20: a training step",
                f"{pool.apply(_step_bytes, (name, usual)) / 1e3:.2f} kB an edge",
            ]
        yield [
            "Pile-up 100: points, directed edges",
            f"{len(dense.label):,}, {model.graph(dense.values, force=True)[0].edges.numel():,}",
        ]
        write_table(table, dict(zip("xyz", dense.values.T, strict=True)))
        cost = command_cost(
            "clusters", "find", table, "-o", result, "--model", name, "--device", "cpu", "--force"
        )
        yield ["Pile-up 100: `clusters find`", f"{cost.seconds:.0f} s, {cost.gigabytes:.1f} GB"]
