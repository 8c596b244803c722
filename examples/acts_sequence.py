"""Muons through ACTS's generic detector, found by gyrotrack and by ACTS's combinatorial Kalman filter (CKF).

ACTS fits gyrotrack's tracks, and its performance writers judge both chains alike. Run
`python examples/acts_sequence.py FOLDER`: it prints their figures, and ACTS writes its CSV files there.
"""

import json
import sys
from pathlib import Path

import acts
import acts.examples
import acts.examples.json
import numpy as np
from acts.examples import reconstruction, simulation
from acts.examples.scipy import makeScipyHistogramFitFunction

from gyrotrack import Tracker
from gyrotrack.tracking.acts_finder import TrackFinder

GEV = acts.UnitConstants.GeV
QUIET = acts.logging.ERROR
MIN_HITS = 6
PARAMETERS = ("d0", "z0", "phi", "theta", "qop")


def run(folder: Path, events: int = 2, muons: int = 100) -> dict[str, dict[str, float]]:
    """The figures of each chain."""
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
    writers = {
        "gyrotrack": add_writers(sequence, add_fit(sequence, geometry, field), folder),
        "CKF": add_writers(sequence, add_ckf(sequence, geometry, field), folder),
    }

    output = {"level": QUIET, "inputSpacePoints": "spacepoints", "outputDir": str(folder)}
    sequence.addWriter(acts.examples.CsvSpacePointWriter(**output))
    sequence.addWriter(acts.examples.CsvProtoTrackWriter(inputProtoTracks="prototracks", **output))
    sequence.run()
    return {chain: figures(*of_chain) for chain, of_chain in writers.items()}


def add_fit(sequence, geometry, field) -> str:
    """ACTS's Kalman fit of the proto tracks, which starts from three of each one's hits. Returns its tracks' name."""
    sequence.addAlgorithm(
        acts.examples.ProtoTracksToSeeds(
            level=QUIET,
            inputProtoTracks="prototracks",
            inputSpacePoints="spacepoints",
            outputProtoTracks="long_prototracks",
            outputSeeds="seeds",
        )
    )
    sequence.addAlgorithm(
        acts.examples.TrackParamsEstimationAlgorithm(
            level=QUIET,
            inputSeeds="seeds",
            inputProtoTracks="long_prototracks",
            outputProtoTracks="seeded_prototracks",
            outputTrackParameters="estimatedparameters",
            trackingGeometry=geometry,
            magneticField=field,
            spacePointSelection=acts.examples.SeedSpacePointSelection.SpreadTriplet,
        )
    )
    reconstruction.addKalmanTracks(sequence, geometry, field, inputProtoTracks="seeded_prototracks")
    return "kf_tracks"


def add_ckf(sequence, geometry, field) -> str:
    """ACTS's own chain: seeds in the pixels, the CKF, and the resolution of tracks that share hits."""
    pixels = [acts.GeometryIdentifier(volume=volume) for volume in (7, 8, 9)]
    finder = acts.examples.TrackFindingAlgorithm
    for algorithm in (
        acts.examples.SpacePointMaker(
            level=QUIET,
            inputMeasurements="measurement_subset",
            outputSpacePoints="pixel_spacepoints",
            trackingGeometry=geometry,
            geometrySelection=pixels,
        ),
        acts.examples.GridTripletSeedingAlgorithm(
            level=QUIET,
            inputSpacePoints="pixel_spacepoints",
            outputSeeds="triplets",
            bFieldInZ=2 * acts.UnitConstants.T,
            minPt=0.5 * GEV,
            impactMax=3,
            rMax=200,
            **dict.fromkeys(("deltaRMin", "deltaRMinTop", "deltaRMinBottom"), 4),
            **dict.fromkeys(("deltaRMax", "deltaRMaxTop", "deltaRMaxBottom"), 100),
        ),
        acts.examples.TrackParamsEstimationAlgorithm(
            level=QUIET,
            inputSeeds="triplets",
            outputTrackParameters="triplet_parameters",
            trackingGeometry=geometry,
            magneticField=field,
        ),
        finder(
            level=QUIET,
            inputMeasurements="measurement_subset",
            inputInitialTrackParameters="triplet_parameters",
            outputTracks="ckf_candidates",
            trackingGeometry=geometry,
            magneticField=field,
            measurementSelectorCfg=acts.MeasurementSelector.Config(
                [(acts.GeometryIdentifier(), ([], [25.0], [50.0], [1]))]
            ),
            trackSelectorCfg=acts.TrackSelector.Config(minMeasurements=MIN_HITS),
            findTracks=finder.makeTrackFinderFunction(geometry, field, QUIET),
            findTracksBrem=finder.makeBremTrackFinderFunction(geometry, field, QUIET),
        ),
        acts.examples.GreedyAmbiguityResolutionAlgorithm(
            level=QUIET,
            inputTracks="ckf_candidates",
            outputTracks="ckf_tracks",
            maximumSharedHits=3,
            nMeasurementsMin=MIN_HITS,
        ),
    ):
        sequence.addAlgorithm(algorithm)
    return "ckf_tracks"


def add_writers(sequence, tracks: str, folder: Path) -> tuple:
    """The performance writers of finding and of fitting, for the `tracks` of this name."""
    common = {"level": QUIET, "inputTracks": tracks}
    of_hits = {"inputMeasurementParticlesMap": "measurement_particles_map"}
    sequence.addAlgorithm(
        acts.examples.TrackTruthMatcher(
            inputParticles="particles_simulated",
            outputTrackParticleMatching=f"{tracks}_particles",
            outputParticleTrackMatching=f"particles_{tracks}",
            doubleMatching=True,
            **common,
            **of_hits,
        )
    )
    sequence.addWriter(
        acts.examples.CsvTrackWriter(outputDir=str(folder), fileName=f"{tracks}.csv", **common, **of_hits)
    )
    matched = {"inputParticles": "particles_simulated", "inputTrackParticleMatching": f"{tracks}_particles"}
    finding = acts.examples.PythonPatternRecognitionPerformanceWriter(
        inputParticleTrackMatching=f"particles_{tracks}",
        inputParticleMeasurementsMap="particle_measurements_map",
        **common,
        **matched,
    )
    fitting = acts.examples.PythonTrackParameterPerformanceWriter(
        fitFunction=makeScipyHistogramFitFunction(), **common, **matched
    )
    sequence.addWriter(finding)
    sequence.addWriter(fitting)
    return finding, fitting


def figures(finding, fitting) -> dict[str, float]:
    stats = finding.stats()
    found = {"efficiency": stats["efficiencyParticles"], "fakes": stats["fakeRatioTracks"]}
    for name in PARAMETERS:
        pulls = fitting.histograms()[f"pull_{name}"].histogram
        middles = np.convolve(pulls.axis(0).edges, [0.5, 0.5], "valid")
        found[f"pull_{name}"] = float(np.sqrt(np.average(middles**2, weights=pulls.values())))
    return found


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
    for chain, of_chain in run(Path(sys.argv[1])).items():
        print(f"{chain}:", ", ".join(f"{name} {value:.3f}" for name, value in of_chain.items()))
