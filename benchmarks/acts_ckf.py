"""ACTS's own track finding on a TrackML event: seeds, the combinatorial Kalman filter, and ambiguity resolution.

It runs in passes of falling pT, each on the hits that the last one left. Unlike gyrotrack, it is given each hit's
module, the geometry with its material, and the simulation's field map and resolutions.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import acts
import acts.examples
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from gyrotrack.tracking.simulation.fatras import Fatras
from gyrotrack.tracking.simulation.sensors import RESPONSES

IDS = ["volume_id", "layer_id", "module_id"]
CENTRE = ["cx", "cy", "cz"]
QUIET = acts.logging.FATAL
UNITS = acts.UnitConstants


class Pass(NamedTuple):
    min_pt_gev: float
    max_d0_mm: float
    min_hits: int


class Tuning(NamedTuple):
    """`chi2` is the most for a hit that is taken, and `error_factor` scales the sensors' true resolutions."""

    passes: Sequence[Pass] = (Pass(0.6, 1, 8), Pass(0.25, 2, 7), Pass(0.12, 5, 5))
    chi2: float = 15.0
    error_factor: float = 1.0
    seeds_per_hit: int = 1
    holes: int = 2
    branches: int = 1
    shared_hits: int = 3
    seed_sigmas: float = 3.0
    seed_steps_mm: tuple[float, float] = (4, 100)
    middle_radii_mm: tuple[float, float] = (36, 170)
    seed_volumes: Sequence[int] = (7, 8, 9)


class Step(acts.examples.IAlgorithm):
    """A Python function from an event's store to nothing, with handles on what it reads and writes."""

    def __init__(self, function: Callable[..., None], **handles: tuple[type, type]) -> None:
        super().__init__(function.__name__, QUIET)
        self.function = function
        self.handles = [handle(self, kind, name) for name, (handle, kind) in handles.items()]
        for name, handle in zip(handles, self.handles, strict=True):
            handle.initialize(name)

    def execute(self, context: Any) -> Any:
        self.function(context, *self.handles)
        return acts.examples.ProcessCode.SUCCESS


def measurements(fatras: Fatras, hits: pd.DataFrame, detectors: Path | None) -> pd.DataFrame:
    """Each hit on its module, sorted by that. TrackML's own `detectors` number the end-caps' modules otherwise."""
    modules = pd.DataFrame(fatras.modules)
    if detectors:
        theirs = pd.read_csv(detectors)
        modules[IDS] = theirs[IDS].to_numpy()[KDTree(theirs[CENTRE]).query(modules[CENTRE])[1]]
    table = hits[["x", "y", "z", *IDS]].merge(modules, on=IDS, how="left")
    from_centre = table[["x", "y", "z"]].to_numpy() - table[CENTRE].to_numpy()
    for local in "uv":
        table[local] = (from_centre * table[[f"rot_{axis}{local}" for axis in "xyz"]].to_numpy()).sum(1)
    for volumes, (sigma_u, sigma_v, strip) in RESPONSES.items():
        table.loc[table["volume_id"].isin(volumes), ["sigma_u", "sigma_v"]] = (
            sigma_u,
            sigma_v or strip / 12**0.5,
        )
    return table.sort_values("geometry_id", kind="stable")


def find(fatras: Fatras, table: pd.DataFrame, tuning: Tuning) -> np.ndarray:
    """Each hit's track or -1, in the hits' own order. A shared hit goes to the earlier pass, and the longer track."""
    examples = acts.examples
    labels = np.full(len(table), -1)
    tracks: list[list[int]] = []

    def measure(context: Any, write: Any) -> None:
        container = examples.MeasurementContainer()
        variances = ((tuning.error_factor * table[["sigma_u", "sigma_v"]].to_numpy()) ** 2).tolist()
        places = table[["u", "v"]].to_numpy().tolist()
        for module, place, variance in zip(table["geometry_id"].tolist(), places, variances, strict=True):
            container.emplaceMeasurement(acts.GeometryIdentifier(module), [0, 1], place, variance)
        write(context, container)

    def offer_all(context: Any, read: Any, write: Any) -> None:
        write(context, examples.MeasurementSubset(read(context.eventStore), list(range(len(table)))))

    def keep(context: Any, read: Any) -> None:
        link = examples.IndexSourceLink.fromSourceLink
        states = (track.trackStatesReversed for track in read(context.eventStore))
        rows = [
            [link(s.uncalibratedSourceLink).index() for s in of if s.typeFlags.isMeasurement] for of in states
        ]
        tracks.extend(sorted(rows, key=len, reverse=True))

    reads, writes = examples.ReadDataHandle, examples.WriteDataHandle
    steps = [
        Step(measure, hits=(writes, examples.MeasurementContainer)),
        Step(
            offer_all, hits=(reads, examples.MeasurementContainer), left0=(writes, examples.MeasurementSubset)
        ),
    ]
    for number in range(len(tuning.passes)):
        steps += _pass(fatras, tuning, number)
        steps.append(Step(keep, **{f"tracks{number}": (reads, examples.ConstTrackContainer)}))
    with TemporaryDirectory() as folder:
        sequence = examples.Sequencer(
            events=1, numThreads=1, trackFpes=False, logLevel=QUIET, outputDir=folder
        )
        for step in steps:
            sequence.addAlgorithm(step)
        sequence.run()
    for label in reversed(range(len(tracks))):
        labels[table.index[tracks[label]]] = label
    return labels


def _pass(fatras: Fatras, tuning: Tuning, number: int) -> list[Any]:
    examples = acts.examples
    finder = examples.TrackFindingAlgorithm
    cuts = tuning.passes[number]
    geometry = fatras._geometry
    detector = {"trackingGeometry": geometry, "magneticField": fatras.field}
    left, points, triplets, seeds, starts, candidates, tracks = (
        f"{name}{number}"
        for name in ("left", "points", "triplets", "seeds", "starts", "candidates", "tracks")
    )
    return [
        examples.SpacePointMaker(
            level=QUIET,
            inputMeasurements=left,
            outputSpacePoints=points,
            trackingGeometry=geometry,
            geometrySelection=[acts.GeometryIdentifier(volume=volume) for volume in tuning.seed_volumes],
        ),
        examples.GridTripletSeedingAlgorithm(
            level=QUIET,
            inputSpacePoints=points,
            outputSeeds=triplets,
            bFieldInZ=2 * UNITS.T,
            minPt=cuts.min_pt_gev,
            impactMax=cuts.max_d0_mm,
            maxSeedsPerSpM=tuning.seeds_per_hit,
            cotThetaMax=np.sinh(4),
            sigmaScattering=tuning.seed_sigmas,
            radLengthPerSeed=0.05,
            **{"rMin": 0, "rMax": tuning.middle_radii_mm[1] + 30, "zMin": -2000, "zMax": 2000},
            rMinMiddle=tuning.middle_radii_mm[0],
            rMaxMiddle=tuning.middle_radii_mm[1],
            **{"collisionRegionMin": -200, "collisionRegionMax": 200},
            **dict.fromkeys(("deltaRMin", "deltaRMinTop", "deltaRMinBottom"), tuning.seed_steps_mm[0]),
            **dict.fromkeys(("deltaRMax", "deltaRMaxTop", "deltaRMaxBottom"), tuning.seed_steps_mm[1]),
        ),
        examples.TrackParamsEstimationAlgorithm(
            level=QUIET,
            inputSeeds=triplets,
            outputSeeds=seeds,
            outputTrackParameters=starts,
            initialSigmas=[1, 1, UNITS.degree, UNITS.degree, 0, UNITS.ns],
            initialSigmaQoverPt=0.1,
            initialSigmaPtRel=0.1,
            **detector,
        ),
        finder(
            level=QUIET,
            inputMeasurements=left,
            inputSeeds=seeds,
            inputInitialTrackParameters=starts,
            outputTracks=candidates,
            measurementSelectorCfg=acts.MeasurementSelector.Config(
                [(acts.GeometryIdentifier(), ([], [tuning.chi2], [tuning.chi2 + 10], [tuning.branches]))]
            ),
            trackSelectorCfg=acts.TrackSelector.Config(
                minMeasurements=cuts.min_hits, maxHoles=tuning.holes, maxHolesAndOutliers=tuning.holes + 1
            ),
            findTracks=finder.makeTrackFinderFunction(geometry, fatras.field, QUIET),
            findTracksBrem=finder.makeBremTrackFinderFunction(geometry, fatras.field, QUIET),
            twoWay=True,
            seedDeduplication=True,
            stayOnSeed=True,
            **detector,
        ),
        examples.GreedyAmbiguityResolutionAlgorithm(
            level=QUIET,
            inputTracks=candidates,
            outputTracks=tracks,
            maximumSharedHits=tuning.shared_hits,
            nMeasurementsMin=cuts.min_hits,
            maximumIterations=10**6,
        ),
        examples.MeasurementFilterAlgorithm(
            level=QUIET,
            inputTracks=tracks,
            inputMeasurementSubset=left,
            outputMeasurementSubset=f"left{number + 1}",
            includeOutliers=False,
        ),
    ]
