"""The torch model against geoopt, and the fused loops against the torch model."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close
from toy_jets import demo_jets

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.jets import TaggerSettings
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.networks import mlp, transformer
from gyrotrack.jets.networks.fused.blocks import pack
from gyrotrack.jets.networks.fused.model import CPU_TWINS, fuse
from gyrotrack.jets.networks.models import build_network
from gyrotrack.kernels.threads import use_threads

GeooptPMMLP = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "jets_geoopt.py")["GeooptPMMLP"]
GEOMETRIES = ["R3", "H4", "S5", "H32", "H3xS3xR6", "H3xH3"]


def build(geometry, preset="default", seeds=(0, 1), classes=3, jet_geometry="", **changes):
    settings = TaggerSettings.choose(preset, geometry=geometry, jet_geometry=jet_geometry).architecture
    return build_network(replace(settings, **changes), TaggerInputs(), classes, seeds)


def random_clouds(jets=70, slots=6, spread=0.3, full=False):
    generator = torch.Generator().manual_seed(0)
    counts = torch.randint(slots if full else 0, slots + 1, (jets,), generator=generator, dtype=torch.int32)
    features = spread * torch.randn(jets, slots, 10, generator=generator)
    return PaddedJets(features * (torch.arange(slots) < counts[:, None])[..., None], counts)


def fused_logits(model, clouds):
    twin = CPU_TWINS[type(model)](model)
    logits, order = twin.on_chosen(clouds, torch.arange(len(clouds), device=clouds.counts.device))
    return logits[:, order.argsort()]


def gradients(model, logits):
    return torch.autograd.grad(logits.sin().sum(), list(model.parameters()))


@pytest.mark.parametrize(("geometry", "parameters"), [("H2", 121), ("H32", 1804)])
def test_the_paper_preset_has_the_papers_sizes(geometry, parameters):
    assert sum(p.numel() for p in build(geometry, "paper", [0], classes=2).parameters()) == parameters


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_logits_and_input_gradients_agree_with_geoopt(geometry, preset):
    model, clouds = build(geometry, preset).double(), random_clouds(full=True)
    features = clouds.features.double().requires_grad_()
    ours, theirs = model(PaddedJets(features, clouds.counts))[1], GeooptPMMLP(model, 1)(features)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(logits.sum(), features) for logits in (ours, theirs)))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("geometry", [*GEOMETRIES, "R1xH1"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fused_loops_give_torchs_logits_and_gradients(geometry, preset, device):
    model, clouds = build(geometry, preset).to(device), random_clouds(spread=0.3 if "S" in geometry else 0.6)
    clouds = PaddedJets(clouds.features.to(device), clouds.counts.to(device))
    fused, plain = fused_logits(model, clouds), model(clouds)
    assert_close(fused, plain, rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(gradients(model, fused), gradients(model, plain), strict=True):
        assert (ours - theirs).norm() <= 3e-3 * theirs.norm() + 1e-4


@pytest.mark.parametrize("preset", ["default", "transformer"])
@pytest.mark.parametrize(("geometry", "jet_geometry"), [("R3", "H2"), ("H4", "R2"), ("H3xS2xR2", "H2xS2")])
def test_so_they_do_with_attention_and_jet_level_spaces(geometry, jet_geometry, preset):
    model, clouds = build(geometry, preset, jet_geometry=jet_geometry, keys=4), random_clouds(600)
    fused, plain = fused_logits(model, clouds), model(clouds)
    assert_close(fused, plain, rtol=1e-3, atol=1e-4)  # points near a sphere's far pole magnify rounding
    for ours, theirs in zip(gradients(model, fused), gradients(model, plain), strict=True):
        assert (ours - theirs).norm() <= 3e-3 * theirs.norm() + 1e-4


@pytest.mark.parametrize("curvature", [-50.0, -1e-9, 0.0, 50.0])
@pytest.mark.parametrize("spread", [0.0, 100.0])
@pytest.mark.parametrize(
    ("preset", "jet_geometry"), [("default", ""), ("default", "H2xS2"), ("transformer", "H2xS2")]
)
def test_fused_loops_stay_finite_at_the_extremes(curvature, spread, preset, jet_geometry):
    model = build("H4xS4", preset, jet_geometry=jet_geometry)
    for space in model.spaces:
        space.curvature.data.fill_(curvature)
    logits = fused_logits(model, random_clouds(spread=spread))
    assert all(value.isfinite().all() for value in (logits, *gradients(model, logits)))


@pytest.mark.parametrize("preset", ["default", "transformer"])
def test_padding_and_particle_order_do_not_matter(preset):
    model, clouds = build("H4xS2", preset, jet_geometry="H2"), random_clouds(full=True)
    junk = torch.cat([clouds.features.flip(1), torch.ones(len(clouds), 3, 10)], 1)
    for run in (lambda clouds: model(clouds), lambda clouds: fused_logits(model, clouds)):
        assert_close(run(PaddedJets(junk, clouds.counts)), run(clouds))


@pytest.mark.parametrize("preset", ["default", "transformer"])
def test_a_copy_depends_on_its_seed_alone_and_not_on_threads(preset):
    clouds, state = random_clouds(jets=300), torch.get_rng_state()
    model = build("H4", preset, seeds=[5, 6, 7])
    assert torch.equal(state, torch.get_rng_state())
    assert_close(model(clouds)[1], build("H4", preset, seeds=[6])(clouds)[0])
    found = []
    for threads in (1, 3):
        with use_threads(threads, torch_count=1):
            twin = copy.deepcopy(model)
            found.append(gradients(twin, fused_logits(twin, clouds)))
    assert_close(*found, rtol=0, atol=0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("preset", ["default", "paper", "transformer"])
@pytest.mark.parametrize("geometry", ["R3", "H32", "S5", "H3xS3xR6"])
def test_an_unchanged_network_runs_through_its_twin(geometry, preset):
    model = build(geometry, preset, jet_geometry="H2xS2")
    assert type(fuse(model)) is CPU_TWINS[type(model)]


@pytest.mark.parametrize("name", ["top", "h4q-kin", "jetclass", "jetclass-kin"])
def test_so_does_a_trained_one(name):
    tagger = Tagger.load(name)
    assert type(tagger.runner) is CPU_TWINS[type(tagger.network)]


def with_tanh(function):
    return lambda *arguments: function(*arguments).tanh()


@pytest.mark.parametrize(
    ("preset", "owner", "name"),
    [
        ("default", mlp.FactorMLP, "forward"),
        ("default", mlp.PMMLP, "pool"),
        ("transformer", transformer, "plain_attention"),
    ],
)
def test_an_edit_to_a_torch_network_is_heeded(preset, owner, name, monkeypatch):
    model, clouds = build("H4", preset), random_clouds()
    before = model(clouds)
    monkeypatch.setattr(owner, name, with_tanh(getattr(owner, name)))
    with pytest.warns(UserWarning, match="no longer computes what its fused twin does"):
        runner = fuse(model)
    blocks = pack(clouds, torch.arange(len(clouds)))
    assert_close(runner(blocks)[:, blocks.order.argsort()], model(clouds))
    assert not torch.allclose(model(clouds), before)


def test_so_is_a_new_layer_that_starts_at_zero(monkeypatch):
    model, forward = build("H4"), mlp.FactorMLP.forward
    model.branches[0].offset = torch.nn.Parameter(torch.zeros(2, 1, 1, 4))
    monkeypatch.setattr(
        mlp.FactorMLP, "forward", lambda self, features: forward(self, features) + self.offset
    )
    with pytest.warns(UserWarning, match="runs through torch"):
        fuse(model)


def test_an_unknown_network_is_refused():
    with pytest.raises(GyrotrackError, match="no network 'cnn'; use mlp or transformer"):
        build("H4", network="cnn")


@pytest.mark.parametrize("avoid_rim", [False, True])
def test_a_transformer_that_avoids_the_rim_has_no_point_on_the_clamp(avoid_rim):
    model = build("H3xS2xR2", "transformer", seeds=[0], jet_geometry="H2", avoid_rim=avoid_rim)
    model.jet_maps[0].weight.data *= 100
    clouds = random_clouds(spread=10, full=True)
    ball, *_ = model.product
    (jet_ball,) = model.jet_product
    points = []

    def recording(head, queries, vectors, *rest):
        if head.space is ball:
            points.extend(ball.exp0(each.movedim(1, -1)) for each in (queries, vectors))
        return transformer.plain_attention(head, queries, vectors, *rest)

    factors = model.factors(clouds, recording)
    points += [ball.exp0(factors[0]), jet_ball.exp0(model.place(model.pool(factors, clouds.counts)))]
    for each in points:
        assert (each.norm(dim=-1) * 1.2**0.5 > 0.995).any() != avoid_rim


def test_weight_decay_spares_curvatures_and_fixed_ones_stay():
    """Weight decay of this size drowns the loss, so the first step would take every curvature towards 0."""

    def after_a_step(decay, fixed=False):
        settings = TaggerSettings.choose(geometry="H2xS2xH2xS2", seeds=1, steps=1, fixed_curvature=fixed)
        settings = replace(settings, schedule=replace(settings.schedule, weight_decay=decay, decay="plateau"))
        network = Tagger.train(demo_jets(), settings=settings, force=True).network
        return torch.tensor([space.curvature.item() for space in network.spaces])

    start = torch.tensor([-1.2, 1.0, -2.4, 2.0])
    free = after_a_step(0.0)
    assert (free.abs() > start.abs() + 0.01).any()
    assert_close(after_a_step(1e3), free)
    assert_close(after_a_step(0.0, fixed=True), start)
