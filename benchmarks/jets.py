"""Prints the speed figures of docs/jets-benchmarks.md, and the shipped taggers' AUC on any labelled jets."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import (
    jets_comparison,
    jets_curvature,
    jets_interfaces,
    jets_speed,
    jets_training,
    jets_trigger,
)
from benchmarks.measure import print_table
from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets import Tagger, score_files, tag_files

PARTS = ("geoopt", "tag", "delta", "commands", "calls")
TABLES = jets_training.TABLES | {
    "curvature": (jets_curvature.HEADER, jets_curvature.rows),
    "trigger": (jets_trigger.HEADER, jets_trigger.rows),
    "firmware": (
        ["Bit operations", "Estimated LUTs", "Jets with the same bits", "AUC"],
        jets_trigger.firmware,
    ),
}
SHIPPED = ("top", "top-kin", "h4q", "h4q-kin", "jetclass", "jetclass-kin", "qg", "qg-kin")


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks jets", description=__doc__)
    parser.add_argument(
        "--sample", type=Path, help="QCD, H4q and Tbqq jets in Parquet; else they are simulated"
    )
    parser.add_argument(
        "--labelled", type=Path, help="jets to score the shipped taggers on, such as JetClass's"
    )
    parser.add_argument("--device", default="cpu", help="for the comparison with geoopt")
    parser.add_argument("--parts", nargs="*", choices=[*PARTS, *TABLES], default=PARTS)
    parser.add_argument("--geometries", nargs="+", default=["H4", "H32", "H16xH16"])
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[1000, 100_000, 1_000_000], help="jets in a file"
    )
    parser.add_argument(
        "--compare",
        type=Path,
        metavar="FOLDER",
        help="instead, train ours and the peers on --sample; takes over an hour",
    )
    parser.add_argument("--peer-seeds", type=int, default=2, help="for --compare")
    options = parser.parse_args(argv)
    if options.compare:
        if not options.sample:
            parser.error("--compare needs --sample; see docs/jets-benchmarks.md")
        return jets_comparison.compare(options.sample, options.compare, options.peer_seeds)
    device = pick_device(options.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else f"{allowed_cores()} CPU cores")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        for part in options.parts:
            sample = options.sample or jets_speed.sample_file(scratch)
            print_table(*_table(part, sample, scratch, options, device))
        if options.labelled:
            rows = (_quality(model, options.labelled, scratch) for model in SHIPPED)
            print_table(["Tagger", "AUC", "Balanced accuracy", "Jets"], rows)


def _table(part, sample, scratch, options, device):
    if part in TABLES:
        header, rows = TABLES[part]
        return header, rows(sample)
    if part == "geoopt":
        rows = (
            (f"{w}, {geometry}", f"{1e3 * ours:.3g} ms", f"{1e3 * peer:.3g} ms", f"{peer / ours:.0f}×")
            for geometry in options.geometries
            for w, (ours, peer) in jets_speed.against_geoopt(sample, geometry, device).items()
        )
        return ["Per model", "gyrotrack", "geoopt", "Speed-up"], rows
    if part == "tag":
        timings = jets_speed.tagging(sample, scratch, max(options.sizes)).items()
        rows = ((w, f"{ours:.2f} s", f"{peer:.2f} s", f"{ours / peer:.2f}×") for w, (ours, peer) in timings)
        return [f"Tagging {max(options.sizes):,} jets", "gyrotrack", "pyarrow's read alone", "Ratio"], rows
    if part == "delta":
        return ["Exact δ", "Jets a second"], (
            (w, f"{rate:,.0f}") for w, rate in jets_speed.delta_rates(sample).items()
        )
    if part == "commands":
        return ["Jets", *map("{:,}".format, options.sizes)], jets_interfaces.commands(
            sample, scratch, options.sizes
        )
    return ["Jets", *map("{:,}".format, jets_interfaces.CALL_SIZES)], jets_interfaces.calls(sample, scratch)


def _quality(model, jets, scratch):
    try:
        tag_files(Tagger.load(model), jets, scratch / f"{model}.parquet")
        figures = score_files(jets, scratch / f"{model}.parquet")
    except GyrotrackError as error:
        return model, f"not measured: {error}"
    return model, f"{figures['auc']:.4f}", f"{figures['balanced_accuracy']:.4f}", f"{figures['jets']:,}"
