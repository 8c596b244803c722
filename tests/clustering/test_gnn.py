import numpy as np
import pytest
import torch

from gyrotrack.clustering.graph.frames import mandelstam
from gyrotrack.clustering.graph.graphs import GraphMaker, GraphSettings, join
from gyrotrack.clustering.graph.inputs import ColumnRoles
from gyrotrack.clustering.networks import edge_conv
from gyrotrack.clustering.networks.edge_conv import SuperEdgeConv
from gyrotrack.clustering.networks.gnn import EdgeGNN, EdgeGNNSettings
from gyrotrack.clustering.networks.network import HyperTrack
from gyrotrack.clustering.networks.pivoted import PivotedSettings, PivotedTransformer
from gyrotrack.clustering.networks.pooling import Incidence
from gyrotrack.clustering.settings import JOB, ClustererSettings
from gyrotrack.core.settings import load_preset
from gyrotrack.kernels.segments import starts_of

INPUTS = ColumnRoles(("x", "y", "z"), ("charge",), rotation=("x", "y"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def graph(points):
    return GraphMaker(INPUTS, GraphSettings())(points.numpy())


def network(**settings):
    return EdgeGNN(INPUTS, EdgeGNNSettings(**{"layers": 2, "width": 8, "latent": 6} | settings))


@pytest.mark.parametrize("aggregation", ["mean", "max", "attention"])
def test_a_layer_is_the_slides_equation_point_by_point(aggregation):
    layer, edges = SuperEdgeConv(4, aggregation), torch.triu_indices(6, 6, 1)[:, ::2]
    x, e = torch.randn(7, 4, requires_grad=True), torch.randn(edges.shape[1], 4, requires_grad=True)
    xi, xj = layer.norm(x)[edges]
    a, b = layer.ends.weight.tensor_split(2)
    matrix = torch.cat([a + b, -b, layer.product.weight, layer.edge.weight], 1)
    hidden = torch.cat([xi, xi - xj, xi * xj, e], 1) @ matrix.T + layer.ends.bias.view(2, 4).sum(0)
    messages = e + layer.message(hidden.relu())

    def heard(some):
        weight = some[:, 0].sigmoid() if aggregation == "attention" else torch.ones(len(some))
        mean = weight @ some / (weight.sum() + (0.3 if aggregation == "attention" else 1e-9))
        return some.amax(0) if aggregation == "max" and len(some) else mean, weight.sum().log1p()[None]

    rows = [zip(*(heard(messages[end == point]) for end in edges), strict=True) for point in range(7)]
    expected = layer.update(x, torch.stack([torch.cat([*means, *totals]) for means, totals in rows]))
    found = layer(x, e, Incidence(edges, 7))[0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (x, e)) for y in (found, expected)))


@pytest.mark.parametrize("geometry", ["", "H2xS2xR2"])
def test_blocks_change_neither_logits_nor_gradients(monkeypatch, geometry):
    gnn, cloud = network(geometry=geometry), graph(torch.randn(9, 4))

    def run():
        logits = gnn(cloud).logits
        return logits, torch.autograd.grad(logits.square().mean(), list(gnn.parameters()))

    whole = run()
    monkeypatch.setattr(edge_conv, "CPU_BLOCK", 7)
    monkeypatch.setattr(edge_conv, "CPU_TRAINING_BLOCK", 7)
    torch.testing.assert_close(run(), whole, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(gnn(cloud).logits, whole[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("angle", [0.3, 3.0, -2.0])
def test_neither_a_declared_rotation_nor_another_event_in_the_batch_matters(angle):
    gnn, points, turn = network(), torch.randn(12, 4), torch.eye(4)
    turn[:2, :2] = torch.tensor([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    batch = gnn(join([graph(torch.randn(5, 4)), graph(points @ turn)])).logits
    torch.testing.assert_close(batch[10:], gnn(graph(points)).logits, atol=1e-4, rtol=1e-3)


def test_invariants_survive_a_boost():
    p, q, boost = torch.randn(4, 9).double(), torch.randn(4, 9).double(), torch.eye(4).double()
    boost[2:, 2:] = torch.tensor([[np.cosh(2), np.sinh(2)], [np.sinh(2), np.cosh(2)]])
    torch.testing.assert_close(mandelstam(boost @ p, boost @ q), mandelstam(p, q))
    beams = torch.tensor([[0.0, 0, 3, 3], [0, 0, -3, 3]])[:, :, None]
    assert mandelstam(*beams).flatten().tolist() == [36, -36]


def test_a_micrograph_is_judged_alone_in_any_order_and_by_its_pivots():
    model, x, order = PivotedTransformer(5, PivotedSettings()), torch.randn(11, 5), torch.randperm(7)
    members, sets = model(x, starts_of(torch.tensor([7, 4])), torch.tensor([[0, 1], [7, 9]]))
    with torch.no_grad():
        alone, other = (
            model(x[order], starts_of(torch.tensor([7])), order.argsort()[None, k : k + 2]) for k in (0, 2)
        )
    torch.testing.assert_close(alone, (members[order], sets[:1]), atol=1e-5, rtol=1e-4)
    assert (other[0] - alone[0]).abs().max() > 1e-4


def test_the_paper_preset_has_the_slides_size():
    model = HyperTrack(load_preset(JOB, "paper", ClustererSettings))
    gnn, whole = (sum(p.numel() for p in part.parameters()) for part in (model.gnn, model))
    assert (gnn, whole) == pytest.approx((1e6, 3e6), rel=0.1)
