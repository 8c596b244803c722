"""Prints the speed figures of docs/jets-benchmarks.md, and the shipped taggers' AUC on any labelled jets."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import jets_speed
from gyrotrack.core.devices import allowed_cores, pick_device
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.jets import Tagger, score_files, simulate_jets, tag_files

PARTS = ("geoopt", "tag", "delta")
SHIPPED = ("top", "top-kin", "h4q", "h4q-kin")


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jets", description=__doc__)
    parser.add_argument(
        "--sample", type=Path, help="QCD, H4q and Tbqq jets in Parquet; simulated if not given"
    )
    parser.add_argument(
        "--labelled", type=Path, help="jets to score the shipped taggers on, such as JetClass's"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--geometries", nargs="+", default=["H4", "H32", "H16xH16"])
    parser.add_argument("--tagged", type=int, default=1_000_000, help="jets in the file to tag")
    options = parser.parse_args(argv)
    device = pick_device(options.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else f"{allowed_cores()} CPU cores")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        sample = options.sample or scratch / "sample.parquet"
        if not options.sample and options.parts:
            simulate_jets(sample, ["QCD", "H4q", "Tbqq"], 6000, seed=3)
        if "geoopt" in options.parts:
            for work, ours, peer in jets_speed.against_geoopt(sample, scratch, options.geometries, device):
                print(f"{work:<36}{1e3 * ours:9.4f} ms   geoopt {1e3 * peer:7.2f} ms   {peer / ours:.1f}×")
        if "tag" in options.parts:
            for work, ours, peer in jets_speed.tagging(sample, scratch, options.tagged, "top"):
                print(f"{work:<36}{ours:9.2f} s    pyarrow {peer:6.2f} s    {ours / peer:.2f}× the time")
        if "delta" in options.parts:
            for work, rate in jets_speed.delta_rates(sample):
                print(f"{work:<36}{rate:9,.0f} jets/s")
        for model in SHIPPED if options.labelled else ():
            print(f"{model:<10}{_quality(model, options.labelled, scratch)}")


def _quality(model, jets, scratch):
    tag_files(Tagger.load(model), jets, scratch / f"{model}.parquet")
    try:
        figures = score_files(jets, scratch / f"{model}.parquet")
    except GyrotrackError as error:
        return f"not measured: {error}"
    return (
        f"AUC {figures['auc']:.4f}   accuracy {figures['balanced_accuracy']:.4f}   {figures['jets']:,} jets"
    )


if __name__ == "__main__":
    main()
