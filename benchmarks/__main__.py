"""`python -m benchmarks JOB` prints the tables of the docs. Each job is the module of that name."""

import argparse
from importlib import import_module

JOBS = [
    "speed",
    "release",
    "gpu",
    "library",
    "tracks",
    "detectors",
    "fits",
    "electrons",
    "odd",
    "guard",
    "adapt",
    "robust",
    "peers",
    "vertices",
    "secondary",
    "commands",
    "clusters",
    "jets",
    "files",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure the figures in the docs.")
parser.add_argument("job", choices=JOBS)
parser.add_argument("options", nargs=argparse.REMAINDER, help="the job's own; see JOB --help")

if __name__ == "__main__":
    arguments = parser.parse_args()
    import_module(f"benchmarks.{arguments.job}").main(arguments.options)
