"""Attention, pooling and the manifold head against plain statements of them on geoopt."""

import geoopt.manifolds.stereographic.math as reference
import pytest
import torch
from torch.testing import assert_close

from gyrotrack import GyrotrackError, geometry
from gyrotrack.jets import TaggerSettings
from gyrotrack.jets.features import SOFT_ANGLE, FeatureScaling, TaggerInputs
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.networks.transformer import DENSITY_SCALE, PairInputs, pair_features, plain_attention


def build(signature, jet_geometry="H2xS3", preset="transformer"):
    settings = TaggerSettings.choose(preset, geometry=signature, jet_geometry=jet_geometry)
    return build_network(settings.architecture, TaggerInputs(), 3).double()


def random(*shape, spread=0.3):
    return spread * torch.randn(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))
    )


@pytest.mark.parametrize("signature", ["H3", "S3", "R3"])
def test_a_head_gathers_the_gyro_midpoint_of_the_hardest_by_geodesic_distance(signature):
    head, slots, count = build(signature).blocks[0].heads[0], 30, 27
    queries, vectors, angles = (
        random(1, 3, slots, 1),
        random(1, 3, slots + 1, 1)[:, :, 1:],
        random(3, slots, 1),
    )
    messages = plain_attention(head, queries, vectors, angles, torch.tensor([count]))[0, :, :, 0].T

    k, keys = head.space.curvature.flatten()[0], range(head.keys)
    asked, points = (reference.expmap0(v[0, :, :, 0].T, k=k) for v in (queries, vectors))
    particles = [PairInputs(*angles[:, slot]) for slot in range(slots)]
    for i in (0, count - 1):
        physics = torch.stack([torch.cat(pair_features(particles[i], particles[j])) for j in keys])
        hidden = (physics @ head.pairs.weight[0, 0].T + head.pairs.bias.coordinates[0, 0]).relu()
        distance = reference.dist(asked[i], points[keys], k=k)
        logits = hidden @ head.votes.flatten() - head.sharpness.item() * distance**2
        weights = logits.softmax(0)
        midpoint = reference.weighted_midpoint(points[keys], k=k, weights=weights)
        expected = [
            reference.logmap0(midpoint, k=k),
            weights @ hidden,
            DENSITY_SCALE * logits.logsumexp(0, True),
        ]
        assert_close(messages[i], torch.cat(expected), rtol=1e-6, atol=1e-6)


def test_pair_features_are_particle_transformers():
    pt, eta, phi = torch.tensor([[40.0, 10.0], [0.1, -0.1], [0.05, 0.15]], dtype=torch.float64)
    angle, kt, share, mass = pair_features(*map(PairInputs, pt.log(), eta, phi))
    apart = torch.hypot(eta.diff(), phi.diff())[0]
    momenta = (pt * torch.stack([eta.cosh(), eta.sinh(), phi.cos(), phi.sin()])).sum(1) ** 2
    found = torch.stack([angle - 2, kt / 0.7, (2 * share).sigmoid().log(), mass / 0.4]).exp()
    expected = torch.stack([apart, 10 * apart, pt[0] / pt.sum(), momenta[0] - momenta[1:].sum()])
    assert_close(found, expected, rtol=SOFT_ANGLE, atol=0)


@pytest.mark.parametrize("preset", ["default", "transformer"])
def test_jets_are_pooled_by_gyro_midpoint_and_classified_by_distance(preset):
    model, counts = build("H3xS2xR2", preset=preset), torch.tensor([5])
    factors = model.product.split(random(1, 7, 1, 7))
    pooled = model.pool(factors, counts)
    for space, v, found in zip(model.product, factors, model.product.split(pooled), strict=True):
        k = space.curvature.flatten()[0]
        midpoint = reference.weighted_midpoint(reference.expmap0(v[0, :5, 0], k=k), k=k)
        assert_close(found[0, 0], reference.logmap0(midpoint, k=k), rtol=1e-6, atol=1e-6)

    expected = model.output.bias.flatten()
    for v, classes in zip(model.jet_product.split(model.place(pooled)[0]), model.output.points, strict=True):
        k = classes.space.curvature.flatten()[0]
        expected = expected - reference.dist(reference.expmap0(v, k=k), classes.coordinates[0, 0], k=k) ** 2
    assert_close(model.classify(pooled)[0, 0], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("k", "spread"), [(-1.5, 0.6), (0.0, 1.0), (1.0, 0.3), (1.0, 1.0)])
def test_the_midpoint_of_two_points_halves_the_geodesic_also_beyond_the_equator(k, spread):
    points = geometry.exp0(random(50, 2, 3, spread=spread), k)
    middle = geometry.midpoint(points, torch.full((50, 2), 0.5), k)
    half = geometry.distance(points[:, :1], points[:, 1:], k) / 2
    assert_close(geometry.distance(points, middle, k), half.expand(-1, 2), rtol=1e-5, atol=1e-7)


def test_the_preset_is_within_2000_parameters_and_needs_angles():
    settings = TaggerSettings.choose("transformer")
    assert build_network(settings.architecture, settings.inputs, 3).size <= 2000
    with pytest.raises(GyrotrackError, match="needs the features log_pt, delta_eta, delta_phi"):
        build_network(settings.architecture, TaggerInputs(features={"log_pt": FeatureScaling()}), 2)
