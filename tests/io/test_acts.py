"""On what ACTS itself writes, in the example that runs the tracker inside its sequence."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gyrotrack import GyrotrackError
from gyrotrack.hypertrack.score import tally
from gyrotrack.io.discovery import find_files
from gyrotrack.io.hits import (
    read_hits,
    read_labelled,
    read_labelled_with_particles,
    read_particles,
    read_truth,
)

EXAMPLE = Path(__file__).parents[2] / "examples/acts_sequence.py"
STEM = "event000000001"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    pytest.importorskip("acts")
    folder = tmp_path_factory.mktemp("acts")
    return folder, runpy.run_path(str(EXAMPLE))["run"](folder)


@pytest.fixture(scope="module")
def folder(example):
    return example[0]


@pytest.mark.parametrize("chain", ["gyrotrack", "CKF"])
def test_acts_finds_each_chain_efficient_and_its_errors_right(example, chain):
    figures = example[1][chain]
    assert figures["efficiency"] > 0.97 and figures["fakes"] < 0.01
    assert all(0.8 < value < 1.3 for name, value in figures.items() if name.startswith("pull"))


@pytest.mark.parametrize("part", ["hits", "measurements", "spacepoint"])
def test_each_kind_of_hit_gets_its_position_and_its_particle(folder, part):
    ((hits, truth),) = read_labelled(folder / f"{STEM}-{part}.csv")
    simulated = pd.read_csv(folder / f"{STEM}-hits.csv")
    nearest = np.linalg.norm(hits.xyz[:, None] - simulated[["tx", "ty", "tz"]].to_numpy(), axis=2)
    assert nearest.min(1).max() < 0.1
    assert (hits.event_id, hits.hit_id[0], len(hits.xyz)) == (1, 0, len(simulated))
    expected = 2**52 + simulated.particle_id_part.to_numpy()[nearest.argmin(1)] * 2**24
    assert np.mean(truth.particle_id == expected) > 0.995  # two muons may cross
    (particles,) = read_particles(folder / f"{STEM}-{part}.csv")
    assert set(truth.particle_id) <= set(particles.columns["particle_id"])


def test_a_folder_is_tracked_and_scored_on_its_measurements(command, folder, tmp_path):
    assert [file.name for file in find_files([folder], "hits")][1:] == [f"{STEM}-measurements.csv"]
    assert command("tracks", "find", folder, "-o", tmp_path / "out.csv", "--model", "fast").status == 0
    figures = json.loads(command("tracks", "score", folder, tmp_path / "out.csv", "--json").out)
    assert (figures["events"], figures["score"] > 0.9) == (2, True)


def test_the_sequence_gets_the_muons_as_proto_tracks_from_the_inside_out(folder):
    (truth,) = read_truth(folder / f"{STEM}-measurements.csv")
    found, labels = pd.read_csv(folder / f"{STEM}-prototracks.csv"), np.full(len(truth.hit_id), -1)
    labels[found.measurementId] = found.trackId
    assert tally(truth.particle_id, truth.weight, labels).score > 0.9
    assert (np.hypot(found.x, found.y).groupby(found.trackId).diff().dropna() > -1).all()


def test_its_parquet_has_the_hits_and_particles_of_its_csv(tmp_path):
    acts = pytest.importorskip("acts")
    from acts import arrow as schemas
    from acts.examples import arrow, simulation

    quiet = acts.logging.ERROR
    detector = acts.examples.GenericDetector(logLevel=quiet)
    geometry = detector.trackingGeometry()
    random = acts.examples.RandomNumbers(seed=1)
    field = acts.ConstantBField(acts.Vector3(0, 0, 2 * acts.UnitConstants.T))
    sequence = acts.examples.Sequencer(
        events=1, numThreads=1, trackFpes=False, logLevel=quiet, outputTimingFile=""
    )
    muons = simulation.ParticleConfig(5, acts.PdgParticle.eMuon)
    simulation.addParticleGun(
        sequence, etaConfig=simulation.EtaConfig(-1, 1), particleConfig=muons, rnd=random
    )
    simulation.addFatras(sequence, geometry, field, rnd=random, outputDirCsv=tmp_path / "csv")
    smearing = runpy.run_path(str(EXAMPLE))["smearing"](tmp_path)
    only_pixel_barrel = json.loads(smearing.read_text())
    only_pixel_barrel["entries"][0]["volume"] = 8
    smearing.write_text(json.dumps(only_pixel_barrel))
    simulation.addDigitization(sequence, geometry, field, smearing, rnd=random, outputDirCsv=tmp_path / "csv")
    common = {"level": quiet, "inputParticles": "particles_simulated"}
    sequence.addAlgorithm(arrow.ArrowParticleOutputConverter(**common, outputTable="p"))
    sequence.addAlgorithm(
        arrow.ArrowSimHitOutputConverter(
            **common,
            inputSimHits="simhits",
            inputClusters="clusters",
            inputSimHitMeasurementsMap="simhit_measurements_map",
            outputTable="h",
        )
    )
    sequence.addWriter(
        arrow.ParquetWriter(
            level=quiet,
            outputDir=str(tmp_path / "parquet"),
            collections={"p": "particles", "h": "simhits"},
            expectedSchemas={"p": schemas.particleSchema(), "h": schemas.simHitSchema()},
        )
    )
    sequence.run()

    def momentum_of_each_hit(kind):
        ((hits, truth, particles),) = read_labelled_with_particles(*find_files(tmp_path / kind, "hits"))
        px = dict(zip(particles.columns["particle_id"], particles.columns["px"], strict=True))
        return np.c_[hits.xyz, [px[particle] for particle in truth.particle_id]]

    expected = momentum_of_each_hit("csv")
    assert len(expected) >= 20
    np.testing.assert_allclose(momentum_of_each_hit("parquet"), expected, rtol=1e-6)


def test_older_files_have_one_packed_id_and_an_id_too_wide_to_pack_is_refused(tmp_path):
    (file := tmp_path / f"{STEM}-hits.csv").write_text(
        f"particle_id,geometry_id,tx,ty,tz\n{2**62 + 1},5,1,2,3\n"
    )
    ((hits, truth),) = read_labelled(file)
    assert (hits.xyz.tolist(), truth.particle_id.tolist()) == ([[1, 2, 3]], [2**62 + 1])
    fields = ",".join(f"particle_id_{name}" for name in ("pv", "sv", "part", "gen", "subpart"))
    file.write_text(f"{fields},geometry_id,tx,ty,tz\n1,0,70000,0,0,5,1,2,3\n")
    assert len(next(read_hits(file)).xyz) == 1
    with pytest.raises(GyrotrackError, match=r"particle_id_part must .* 65535"):
        next(read_truth(file))


def test_trackmls_true_positions_are_never_taken_for_hits(tmp_path):
    (file := tmp_path / f"{STEM}-truth.csv").write_text("hit_id,particle_id,tx,ty,tz\n1,2,3,4,5\n")
    with pytest.raises(GyrotrackError, match="has no column x"):
        next(read_hits(file))
