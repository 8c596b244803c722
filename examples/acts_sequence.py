"""Muons through ACTS's generic detector, with gyrotrack as the track finder.

Run `python examples/acts_sequence.py FOLDER`. ACTS writes its CSV files there, the found tracks among them.
"""

import json
import sys
from pathlib import Path

import acts
import acts.examples
import acts.examples.json
from acts.examples import simulation

from gyrotrack import Tracker
from gyrotrack.tracking.acts_finder import TrackFinder

GEV = acts.UnitConstants.GeV
QUIET = acts.logging.ERROR


def run(folder: Path, events: int = 2, muons: int = 100) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    detector = acts.examples.GenericDetector(logLevel=QUIET)
    geometry = detector.trackingGeometry()
    random = acts.examples.RandomNumbers(seed=1)
    field = acts.ConstantBField(acts.Vector3(0, 0, 2 * acts.UnitConstants.T))
    sequence = acts.examples.Sequencer(
        events=events,
        numThreads=2,
        trackFpes=False,
        logLevel=QUIET,
        outputDir=str(folder),
        outputTimingFile="",
    )
    simulation.addParticleGun(
        sequence,
        simulation.MomentumConfig(1 * GEV, 5 * GEV, transverse=True),
        simulation.EtaConfig(-2, 2),
        particleConfig=simulation.ParticleConfig(muons, acts.PdgParticle.eMuon, randomizeCharge=True),
        rnd=random,
    )
    simulation.addFatras(sequence, geometry, field, rnd=random, outputDirCsv=folder)
    simulation.addDigitization(sequence, geometry, field, smearing(folder), rnd=random, outputDirCsv=folder)
    sequence.addAlgorithm(
        acts.examples.SpacePointMaker(
            level=QUIET,
            inputMeasurements="measurement_subset",
            outputSpacePoints="spacepoints",
            trackingGeometry=geometry,
            geometrySelection=[acts.GeometryIdentifier()],
        )
    )

    sequence.addAlgorithm(TrackFinder(Tracker.load("fast"), "spacepoints", "prototracks"))

    output = {"level": QUIET, "inputSpacePoints": "spacepoints", "outputDir": str(folder)}
    sequence.addWriter(acts.examples.CsvSpacePointWriter(**output))
    sequence.addWriter(acts.examples.CsvProtoTrackWriter(inputProtoTracks="prototracks", **output))
    sequence.run()


def smearing(folder: Path) -> Path:
    """Every sensor measures both of its coordinates to 15 µm."""
    both = [{"index": index, "mean": 0, "stddev": 0.015, "type": "Gauss"} for index in (0, 1)]
    header = {"format-version": 0, "value-identifier": "digitization-configuration"}
    file = folder / "smearing.json"
    file.write_text(
        json.dumps({"acts-geometry-hierarchy-map": header, "entries": [{"value": {"smearing": both}}]})
    )
    return file


if __name__ == "__main__":
    run(Path(sys.argv[1]))
