"""What each way of using the taggers costs, from a tiny input to a large one."""

import awkward as ak
import numpy as np
import torch

from benchmarks.jets_speed import median_seconds, tiled
from benchmarks.measure import command_cost
from gyrotrack.jets import Tagger, export_onnx

CALL_SIZES = (1, 1000, 10_000)


def commands(sample, scratch, sizes):
    """Rows of seconds and peak memory, with start-up, for a file of each size."""
    rows = {}
    for size in sizes:
        file, scores = tiled(sample, size, scratch), scratch / f"scores-{size}.parquet"
        for name, options in {
            "tag": ("-o", scores),
            "score": (scores,),
            "delta": (),
            "embed": ("-o", scratch / f"points-{size}.parquet"),
            "train": (
                "-o",
                scratch / f"model-{size}",
                "--signal",
                "Tbqq",
                "--geometry",
                "H4",
                "--steps",
                500,
            ),
            "report": ("-o", scratch / f"report-{size}", "--model", "top"),
        }.items():
            cost = command_cost("jets", name, file, *options)
            rows.setdefault(f"`jets {name}`", []).append(f"{cost.seconds:.1f} s, {cost.gigabytes:.2f} GB")
    return [(name, *cells) for name, cells in rows.items()]


def calls(sample, scratch):
    """Rows of milliseconds for one call on each of CALL_SIZES jets."""
    import onnxruntime

    tagger, cpu = Tagger.load("top"), torch.device("cpu")
    branches, large = tagger.card.inputs.branches, Tagger.load("jetclass")
    export_onnx(tagger, scratch / "top.onnx")
    session, jets = (
        onnxruntime.InferenceSession(scratch / "top.onnx"),
        ak.from_parquet(sample, columns=large.card.inputs.branches),
    )

    def exported(part):
        slots = int(ak.max(ak.num(part.part_px)))
        padded = [
            ak.to_numpy(ak.fill_none(ak.pad_none(part[name], slots, clip=True), 0)) for name in branches
        ]
        feed = {"particles": np.stack(padded, -1, dtype=np.float32)}
        return lambda: session.run(None, feed)

    for name, prepare in (
        ("`Tagger.predict`, `top`", lambda part: lambda: tagger.predict(part)),
        ("onnxruntime, `top`", exported),
        ("`Tagger.predict`, `jetclass`", lambda part: lambda: large.predict(part)),
    ):
        works = [prepare(ak.to_packed(jets[:size])) for size in CALL_SIZES]
        yield name, *(f"{1e3 * median_seconds(work, cpu, 25, 2):.3g} ms" for work in works)
