import numpy as np
import pytest
from toy_detector import RADII_MM, toy_event

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.table.reading import read_table
from gyrotrack.kernels.launch import HOST
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, place_points
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER, learn_layers
from gyrotrack.tracking.detector.points import BatchPoints


def layers_of(xyz):
    return learn_layers(np.hypot(xyz[:, 0], xyz[:, 1]), xyz[:, 2])


@pytest.mark.parametrize(("scale", "strays"), [(1, 0), (10, 0), (1, 100)])
def test_layers_come_from_the_data_at_any_size_and_despite_strays(scale, strays):
    xyz = np.concatenate([toy_event(0, 10_000)[0], np.random.default_rng(0).uniform(-90, 90, (strays, 3))])
    layers = layers_of(scale * xyz)
    assert layers.barrel.all()
    assert layers.place.tolist() == pytest.approx([scale * r for r in RADII_MM], rel=0.02)


def test_hits_on_two_layers_make_no_tracks():
    xyz = toy_event(0, 2000)[0]
    with pytest.raises(GyrotrackError, match="2 layers"):
        layers_of(xyz[np.hypot(xyz[:, 0], xyz[:, 1]) < 30])


def test_layers_from_geometry_are_trackmls_own(public_data):
    types = dict.fromkeys("xyz", float) | {"volume_id": int, "layer_id": int}
    table = read_table(public_data / "trackml/full/event000021000-hits.csv.gz", types)
    xyz = np.stack([table[axis] for axis in "xyz"], axis=1).astype(np.float32)
    found = (
        place_points(BatchPoints.of([xyz], HOST), layers_of(xyz))[0].tags[LAYER_BIN] // BINS_PER_LAYER
    ).tolist()
    assert len(set(zip(found, table["volume_id"], table["layer_id"], strict=True))) == len(set(found)) == 48
