"""Every command, option, setting and call that the manual of release 0.1.0 shows still exists."""

import inspect
import json
import pkgutil
import re

import msgspec
import pytest
import typer
from release.questions import STORED

from gyrotrack.cli.main import application
from gyrotrack.clustering.settings import ClustererSettings
from gyrotrack.core.settings import load_preset
from gyrotrack.jets import TaggerSettings
from gyrotrack.tracking.settings import TrackerSettings

INTERFACE = json.loads((STORED / "answers/interface.json").read_text())
SETTINGS = {"tracks": TrackerSettings, "jets": TaggerSettings, "clusters": ClustererSettings}
# Under `gyrotrack`. The arguments before a * were shown in that order, and those after it by name.
CALLS = """
GyrotrackError
Tracker.load(model, device, threads)
Tracker.save(self, folder, *, overwrite)
Tracker.find(self, xyz, extra)
Tracker.find_with_probability(self, xyz, extra)
Tracker.fit(self, xyz, labels)
Tracker.extra_inputs
Tracker.field_tesla
train_tracker(data, folder, preset, *, inputs, device, threads, seed, overwrite)
adapt_tracker(data, folder, model, *, field_tesla, device, threads, overwrite)
report_tracks(inputs, result, output, *, model, overwrite)
Vertexer.load(model, device, threads)
Vertexer.find(self, fits)
train_vertexer(data, folder, tracker, *, device, threads, overwrite)
Tagger.load(model)
Tagger.save(self, folder, *, overwrite)
Tagger.predict(self, jets)
Tagger.classes
Clusterer.fit(clouds, labels, *, device, threads, noise, preset, steps, minutes, seed)
Clusterer.load(model, device, threads)
Clusterer.save(self, folder, *, overwrite)
Clusterer.find(self, points)
Clusterer.find_with_probability(self, points)
jets.TaggerSettings.choose(preset, *, geometry, jet_geometry, decorrelate, seeds, steps)
jets.train_tagger(data, classes, settings, *, output, device, overwrite)
jets.tag_files(tagger, inputs, output, *, overwrite)
jets.score_jets(scores, labels, classes)
jets.score_files(truth, result)
jets.embed_jets(tagger, jets)
jets.embed_files(tagger, inputs, output, *, overwrite)
jets.scan_geometries(data, output, signals, geometries, dimensions, *, budget, overwrite)
jets.measure_delta(data)
jets.export_onnx(tagger, output, *, overwrite)
jets.simulate_jets(output, classes, jets, *, seed, overwrite)
reports.jets.report_jets
io.hits.read_hits
io.names.Names.parse
tracking.matching.match_tracks(labels, particle_id)
tracking.matching.residuals(fits, matches, particles, tesla)
tracking.matching.core_width(values)
tracking.matching.distance_to_jet(particles)
geometry.add(x, y, k)
geometry.scale(r, x, k)
geometry.matvec
geometry.distance(x, y, k)
geometry.exp(x, v, k)
geometry.log(x, y, k)
geometry.exp0(v, k)
geometry.log0(x, k)
geometry.transport(x, y, v, k)
geometry.gyration(x, y, v, k)
geometry.midpoint(x, weights, k)
geometry.conformal_factor(x, k)
geometry.project(x, k)
geometry.gromov_delta(points, counts)
geometry.suggested_curvature
geometry.Space(curvature, learnable)
geometry.Space.exp0
geometry.Product.exp0
geometry.Product.log0
geometry.Product.exp
geometry.Product.log
geometry.Product.add
geometry.Product.transport
geometry.Product.distance
geometry.Product.split
geometry.ManifoldLinear(space, inputs, outputs)
geometry.ManifoldReLU(space)
geometry.TangentLayerNorm
geometry.InterManifoldAttention(product)
geometry.Prototypes(product, classes)
geometry.Points(space, coordinates)
geometry.RiemannianAdam(model, lr, betas, eps, weight_decay)
""".strip().splitlines()


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_a_command_has_its_options_and_needs_no_more(name):
    expected = INTERFACE["commands"][name]
    command = typer.main.get_command(application(name.split()))
    for word in name.split():
        command = command.commands[word]
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    assert set(expected["options"]) <= {
        word for option in options for word in option.opts + option.secondary_opts
    }
    assert all(set(option.opts) & set(expected["required"]) for option in options if option.required)
    assert len(command.params) - len(options) == expected["arguments"]


def assert_holds(settings, expected, key=""):
    """`settings` has every value of `expected`, and perhaps more keys."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(settings[name], value, f"{key}.{name}")
    elif isinstance(expected, list):
        for found, value in zip(settings, expected, strict=True):
            assert_holds(found, value, key)
    else:
        assert settings == expected, key


@pytest.mark.parametrize("name", INTERFACE["presets"])
def test_a_preset_exists_and_a_copy_of_the_releases_is_still_understood(name):
    job, preset = name.split("/")
    assert isinstance(load_preset(job, preset, SETTINGS[job]), SETTINGS[job])
    copy = INTERFACE["presets"][name]
    assert_holds(msgspec.to_builtins(msgspec.convert(copy, SETTINGS[job])), copy)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.partition("(")[0])
def test_a_call_takes_the_same_arguments(call):
    name, _, arguments = call.partition("(")
    target = pkgutil.resolve_name(f"gyrotrack.{name}")
    if arguments:
        ordered, _, named = (re.findall(r"\w+", part) for part in arguments.partition("*"))
        signature = inspect.signature(target)
        signature.bind(*ordered, **dict.fromkeys(named))
        assert list(signature.parameters)[: len(ordered)] == ordered


def test_the_finder_for_acts_takes_the_same_arguments():
    pytest.importorskip("acts")
    from gyrotrack.tracking.acts_finder import TrackFinder

    inspect.signature(TrackFinder.__init__).bind("self", "tracker", "spacepoints", "prototracks")
