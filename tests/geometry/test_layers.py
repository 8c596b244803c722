import copy

import geoopt
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

from gyrotrack import GyrotrackError
from gyrotrack import geometry as g


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("k", [-1.5, 0.0, 0.5])
def test_layers_map_points_as_geoopt_does(k):
    space, peer = g.Space(k), geoopt.Stereographic(torch.tensor(k, dtype=torch.float64))
    linear, relu, norm = nn.ModuleList(
        [g.ManifoldLinear(space, 5, 3), g.ManifoldReLU(space), g.TangentLayerNorm(space, 5)]
    ).double()
    x = peer.expmap0(0.3 * torch.randn(4, 7, 5, dtype=torch.float64))
    assert_close(linear(x), peer.mobius_add(peer.mobius_matvec(linear.weight, x), linear.bias.coordinates))
    assert_close(relu(x), peer.expmap0(peer.logmap0(x).relu()) if k > 0 else x.relu())
    assert_close(norm(x), peer.expmap0(nn.functional.layer_norm(peer.logmap0(x), (5,))))
    assert_close(linear.tangent(space.log0(x), relu=True), space.log0(relu(linear(x))))
    assert_close(linear(x[0, 0]), linear(x)[0, 0])


def test_attention_shares_one_unit_among_unequal_factors():
    product = g.Product("H4xS2xR3")
    x = product.exp0(0.3 * torch.randn(6, 9))
    before, after = (
        product.split(product.log0(points)) for points in (x, g.InterManifoldAttention(product)(x))
    )
    shares = torch.stack(
        [new.norm(dim=-1) / old.norm(dim=-1) for old, new in zip(before, after, strict=True)]
    )
    assert_close(shares.sum(0), torch.ones(6))
    assert shares.std(1).min() > 1e-3
    assert_close(after[0], shares[0, :, None] * before[0])


def test_a_product_acts_factor_by_factor_as_in_geoopt():
    product = g.Product("H3xS2xR1").double()
    factors = [
        (geoopt.Stereographic(space.curvature.detach()[0]), d)
        for space, d in zip(product, (3, 2, 1), strict=True)
    ]
    peer = geoopt.ProductManifold(*factors)
    x, y, v = 0.2 * torch.randn(3, 8, 6, dtype=torch.float64)
    assert_close(product.distance(x, y), peer.dist(x, y))
    assert_close(product.exp(x, v), peer.expmap(x, v))
    assert_close(product.log(x, y), peer.logmap(x, y))
    assert_close(product.transport(x, y, v), peer.transp(x, y, v))
    assert_close(product.add(-x, product.add(x, y)), y)


def test_signatures_parse_and_repeats_start_with_other_curvatures():
    signature = g.Signature.parse(" h4 × S2xR2XH16 ")
    assert (str(signature), signature.family) == ("H4xS2xR2xH16", "HxSxRxH")
    assert signature.initial_curvatures == [-1.2, 1.0, 0.0, -2.4]
    assert len(list(g.Product(signature).parameters())) == 3
    assert not list(g.Product(signature, learnable=False).parameters())


@pytest.mark.parametrize("text", ["", "H", "H0", "E4", "H4x", "H4,R2", "H-1"])
def test_a_bad_signature_is_refused(text):
    with pytest.raises(GyrotrackError, match="H4xS2xR2"):
        g.Signature.parse(text)


def test_a_copy_has_its_own_curvature_shared_by_its_layers():
    space = g.Space(-1.0)
    twin = copy.deepcopy(nn.Sequential(g.ManifoldLinear(space, 2, 2), g.ManifoldReLU(space)))
    assert twin[0].space is twin[1].space is twin[0].bias.space is not space
    assert twin[0].space.curvature == -1


def test_a_model_whose_layers_share_spaces_goes_through_safetensors():
    def build():
        product = g.Product("H3xS2xR2")
        return nn.Sequential(g.InterManifoldAttention(product), g.Prototypes(product, 3))

    model, twin, x = build(), build(), 0.2 * torch.randn(5, 7)
    model[0].product.spaces[0].curvature.data.fill_(-0.3)
    twin.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    assert_close(twin(x), model(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_refused(dtype):
    with pytest.raises(GyrotrackError, match="float32 or float64"):
        g.exp0(torch.ones(2, dtype=dtype), -1.0)


def test_the_package_imports_no_numba(python):
    assert python("import sys, gyrotrack.geometry; sys.exit('numba' in sys.modules)").returncode == 0
