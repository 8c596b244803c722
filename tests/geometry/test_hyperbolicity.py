import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from gyrotrack import GyrotrackError
from gyrotrack.geometry import gromov_delta, suggested_curvature
from gyrotrack.geometry.hyperbolicity import EXACT_POINTS


def by_gromov_products(points):
    """The paper's equations 4 and 5, over every base point."""
    d = cdist(points, points)
    products = ((d[:, [w]] + d[[w]] - d) / 2 for w in range(len(d)))
    return max((np.minimum(p[:, :, None], p[None]).max(1) - p).max() for p in products), d.max()


def test_small_clouds_are_exact_and_padding_is_ignored():
    generator = torch.Generator().manual_seed(0)
    points, counts = (
        torch.randn(70, 20, 3, generator=generator),
        torch.randint(1, 21, (70,), generator=generator),
    )
    expected = [by_gromov_products(cloud[:n].numpy()) for cloud, n in zip(points, counts, strict=True)]
    np.testing.assert_allclose(torch.stack(gromov_delta(points, counts), 1), expected, atol=1e-5)


def test_a_line_is_a_tree_and_a_square_is_not():
    square, line = [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [1, 0], [3, 0], [7, 0]]
    delta, diameter = gromov_delta(torch.tensor([square, line, square]), torch.tensor([4, 4, 0]))
    assert delta.tolist() == pytest.approx([2**0.5 - 1, 0, 0], abs=1e-6)
    assert diameter.tolist() == pytest.approx([2**0.5, 7, 0])


def test_large_clouds_get_a_close_lower_bound():
    points = torch.rand(4, EXACT_POINTS + 22, 2, generator=torch.Generator().manual_seed(1))
    delta, diameter = gromov_delta(points)
    exact, widest = np.transpose([by_gromov_products(cloud.numpy()) for cloud in points])
    assert (delta.numpy() <= exact + 1e-6).all() and (delta.numpy() > 0.85 * exact).all()
    np.testing.assert_allclose(diameter, widest, rtol=1e-6)


def test_curvature_goes_as_the_inverse_square():
    assert suggested_curvature(0.144) == pytest.approx(-1)
    assert suggested_curvature(0.072) == pytest.approx(-4)


def test_points_must_be_finite_but_padding_need_not():
    points = torch.tensor([[[0.0], [3.0], [torch.nan]]])
    assert gromov_delta(points, torch.tensor([2]))[1].item() == 3
    with pytest.raises(GyrotrackError, match="NaN or infinite"):
        gromov_delta(points)
    with pytest.raises(GyrotrackError, match="none negative"):
        gromov_delta(points, torch.tensor([-1]))
