import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from gyrotrack.hypertrack.link_learning import TruePairs, fit_links
from gyrotrack.hypertrack.rings import SECTORS, index_rings
from gyrotrack.hypertrack.voxels import MAX_WINDOW_RAD, Links, find_pairs


def apart(phi):
    return np.abs((phi[:, None] - phi + np.pi) % (2 * np.pi) - np.pi)


@given(st.integers(0, 99), st.floats(0.001, MAX_WINDOW_RAD), st.sampled_from([3, 300, 30_000]))
def test_the_search_finds_each_pair_in_the_window_once_also_across_the_seam(seed, window, rings):
    rng = np.random.default_rng(seed)
    phi = torch.tensor([*rng.uniform(-np.pi, np.pi, 200), *[np.pi, -np.pi] * 3], dtype=torch.float32)
    cell = torch.arange(len(phi), dtype=torch.int32) % 3
    starts, target = torch.tensor([0, 2, 2, 3], dtype=torch.int32), torch.tensor([1, 2, 1], dtype=torch.int32)
    order, index = index_rings(cell, phi, rings)  # the more are empty, the coarser the index
    cell, phi = cell[order], phi[order]
    a, b, _ = find_pairs(cell, phi, index, Links(starts, target, torch.full((3,), window), torch.zeros(3)))

    found = np.zeros((len(phi), len(phi)), int)
    np.add.at(found, (a.numpy(), b.numpy()), 1)
    linked = np.array([[0, 1, 1], [0, 0, 0], [0, 1, 0]])[cell.numpy()][:, cell.numpy()]
    distance = apart(phi.double().numpy())
    assert np.all(found >= linked * (distance < window - 1e-5))
    assert np.all(found <= linked * (distance < window + 2 * np.pi / SECTORS + 1e-5))


def test_a_window_covers_the_true_pairs_while_they_pay_for_it():
    rng = np.random.default_rng(0)
    phi = rng.uniform(-np.pi, np.pi, 500)
    example = TruePairs(
        cell=np.repeat([0, 1], 500),
        phi=np.concatenate([phi, phi + rng.uniform(-0.1, 0.1, 500)]),
        pairs=np.arange(1000).reshape(2, 500),
        weight=np.ones(500),
    )
    links = fit_links([example], 2, price=0.01)
    assert (links.starts.tolist(), links.target.tolist()) == ([0, 1, 1], [1])
    assert 0.1 <= links.window_rad.item() < 0.14
    assert len(fit_links([example], 2, price=0.5).target) == 0  # only 6% of the pairs in the window are true
