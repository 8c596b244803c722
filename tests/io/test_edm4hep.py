"""On files with podio's branches. The ids are those of a file that podio wrote."""

import awkward as ak
import numpy as np
import pytest
import uproot

from gyrotrack import GyrotrackError
from gyrotrack.io.experiments.edm4hep import collection_id
from gyrotrack.io.hits import read_described, read_hits, read_labelled_with_particles, read_truth
from gyrotrack.io.names import Names

PODIO_IDS = {
    "EventHeader": 3616779153,
    "MCParticleCollection": 4183352422,
    "SimTrackerHitCollection": 2708733371,
    "TrackerHit3DCollection": 3174935467,
    "TrackerHitPlaneCollection": 1687789402,
}
PARTICLES, SIMULATED, PIXELS, STRIPS = list(PODIO_IDS)[1:]


def hits(name, x, kind):
    return {f"{name}.{member}": x for member in ("position.x", "position.y", "position.z", "time", kind)}


def references(name, places, collections):
    return {
        f"{name}.index": places,
        f"{name}.collectionID": [[PODIO_IDS[c] for c in row] for row in collections],
    }


def written(folder, links=True):
    """Two events. The second pixel hit of the first is noise, and the links are not in the hits' order."""
    branches = {"EventHeader.eventNumber": [[7], [9]], "Calo.position.x": [[0.5], [0.5]]}
    members = (
        "generatorStatus",
        "charge",
        *(f"{kind}.{axis}" for kind in ("vertex", "momentum") for axis in "xyz"),
    )
    branches |= {f"{PARTICLES}.{member}": [[10.0, 20.0], [30.0]] for member in members}
    branches |= hits(SIMULATED, [[1.0, 2.0], [3.0]], "pathLength")
    branches |= references(f"_{SIMULATED}_particle", [[1, 0], [0]], [[PARTICLES] * 2, [PARTICLES]])
    branches |= hits(PIXELS, [[1.5, 8.0], []], "eDepError") | hits(STRIPS, [[2.5], [3.5]], "eDepError")
    if links:
        branches |= references("_HitLinks_from", [[0, 0], [0]], [[STRIPS, PIXELS], [STRIPS]])
        branches |= references("_HitLinks_to", [[1, 0], [0]], [[SIMULATED] * 2, [SIMULATED]])
    with uproot.recreate(file := folder / "run.edm4hep.root") as root:
        root.mktree("events", {name: ak.Array(values) for name, values in branches.items()})
        root.mktree("podio_metadata", {"version": np.ones(1)})
    return file


def test_collections_have_the_ids_that_podio_gives_them():
    assert {name: collection_id(name) for name in PODIO_IDS} == PODIO_IDS


def test_reconstructed_hits_of_all_collections_find_their_particles_through_links(tmp_path):
    found = list(read_labelled_with_particles(written(tmp_path), ["time"]))
    assert [(h.event_id, h.hit_id.tolist(), h.xyz[:, 0].tolist()) for h, _, _ in found] == [
        (0, [0, 1, 2], [1.5, 8, 2.5]),
        (1, [0], [3.5]),
    ]
    assert found[0][0].extra[:, 0].tolist() == [1.5, 8, 2.5]
    assert [truth.particle_id.tolist() for _, truth, _ in found] == [[2, 0, 1], [1]]
    assert [particles.columns["px"].tolist() for _, _, particles in found] == [[10, 20], [30]]


def test_collections_and_the_headers_event_numbers_can_be_chosen(tmp_path):
    file = written(tmp_path)
    names = Names.parse("event_id=eventNumber", tree=f"events:{SIMULATED}")
    assert [(t.event_id, t.particle_id.tolist()) for t in read_truth(file, names)] == [(7, [2, 1]), (9, [1])]
    chosen = next(read_hits(file, names=Names(tree=f"events:{STRIPS},{PIXELS}")))
    assert chosen.xyz[:, 0].tolist() == [2.5, 1.5, 8]
    with pytest.raises(GyrotrackError, match=f"no collection of tracker hits Calo; found {PIXELS}"):
        next(read_hits(file, names=Names(tree="events:Calo")))


def test_hits_with_no_links_have_no_truth(tmp_path):
    assert [truth for _, truth, _ in read_described([written(tmp_path, links=False)])] == [None, None]
