import copy

import geoopt
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gyrotrack import geometry as g


def descend(optimizer, loss, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@pytest.mark.parametrize("k", [-1.25, 0.0, 1.0])
def test_steps_agree_with_geoopt(k):
    torch.manual_seed(0)
    starts = [0.2 * torch.randn(shape, dtype=torch.float64) for shape in ((4, 3), (5,), (2, 2))]
    space, manifold = (
        g.Space(k, learnable=False).double(),
        geoopt.StereographicExact(torch.tensor(k).double()),
    )
    model = nn.ModuleList(
        [g.Points(space, starts[0]), g.Points(space, starts[1]), nn.ParameterList([starts[2].clone()])]
    )
    curved = [
        geoopt.ManifoldParameter(start.clone(), manifold) if k else nn.Parameter(start.clone())
        for start in starts[:2]
    ]
    ours, theirs = list(model.parameters()), [*curved, nn.Parameter(starts[2].clone())]
    settings = {"lr": 0.05, "betas": (0.9, 0.98), "weight_decay": 0.01}
    descend(g.RiemannianAdam(model, **settings), lambda: sum((p - 0.3).pow(4).sum() for p in ours), 20)
    descend(
        geoopt.optim.RiemannianAdam(theirs, **settings),
        lambda: sum((p - 0.3).pow(4).sum() for p in theirs),
        20,
    )
    assert_close([p.detach() for p in ours], [p.detach() for p in theirs])


def test_curvature_is_learnt_through_zero():
    x, y = 0.5 * torch.rand(2, 40, 3, generator=torch.Generator().manual_seed(0)) - 0.25
    space = g.Space(-1.0)
    wanted = g.distance(x, y, 0.7)
    descend(
        g.RiemannianAdam(space, lr=0.05),
        lambda: (g.distance(x, y, space.curvature) - wanted).square().sum(),
        250,
    )
    assert space.curvature.item() == pytest.approx(0.7, abs=0.02)


def test_points_stay_inside_a_ball_that_shrinks():
    points = g.Points(g.Space(-1.0), torch.tensor([0.99, 0.0]))
    descend(
        g.RiemannianAdam(points, lr=0.3), lambda: points.space.curvature.sum() - points.coordinates[0], 20
    )
    assert points.space.curvature < -4
    assert 0.9 < -points.space.curvature * points.coordinates.square().sum() < 1


def test_a_copy_of_model_and_optimiser_goes_on_in_the_same_way():
    torch.manual_seed(0)
    layer, x = g.ManifoldLinear(g.Space(-1.0), 3, 2), 0.2 * torch.randn(9, 3)
    optimizer = g.RiemannianAdam(layer, lr=0.05)
    descend(optimizer, lambda: layer(x).sum(), 3)
    twin, twin_optimizer = copy.deepcopy((layer, optimizer))
    descend(optimizer, lambda: layer(x).sum(), 3)
    descend(twin_optimizer, lambda: twin(x).sum(), 3)
    assert_close(twin.state_dict(), layer.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("made", ["built", "copied", "loaded"])
def test_parameters_alone_are_moved_as_the_model_is(made):
    torch.manual_seed(0)
    layer, x = g.ManifoldLinear(g.Space(-1.0), 3, 2), 0.2 * torch.randn(9, 3)
    reference, straight = copy.deepcopy(layer), copy.deepcopy(layer)
    if made == "copied":
        layer = copy.deepcopy(layer)
    elif made == "loaded":
        layer.load_state_dict(copy.deepcopy(layer.state_dict()), assign=True)
    descend(g.RiemannianAdam(layer.parameters(), lr=0.05), lambda: layer(x).sum(), 3)
    descend(g.RiemannianAdam(reference, lr=0.05), lambda: reference(x).sum(), 3)
    descend(torch.optim.Adam(straight.parameters(), lr=0.05), lambda: straight(x).sum(), 3)
    assert_close(layer.state_dict(), reference.state_dict(), rtol=0, atol=0)
    assert (layer.bias.coordinates - straight.bias.coordinates).norm() > 0.01


def test_each_group_of_parameters_has_its_own_options():
    """Adam's first step is as long as its rate, which for a point is measured along the geodesic."""
    space = g.Space(-1.0, learnable=False)
    start = torch.tensor([0.6, 0.3])
    tables = [g.Points(space, start.clone()) for _ in range(3)]
    groups = [{"params": tables[0].named_parameters(), "lr": 0.2}, {"params": tables[1].named_parameters()}]
    optimizer = g.RiemannianAdam(groups, lr=0.1)
    optimizer.add_param_group({"params": tables[2].named_parameters(), "lr": 0.05})
    descend(optimizer, lambda: sum(table.coordinates[0] for table in tables), 1)
    moved = [g.distance(start, table.coordinates, -1.0).item() for table in tables]
    assert moved == pytest.approx([0.2, 0.1, 0.05], rel=1e-4)
