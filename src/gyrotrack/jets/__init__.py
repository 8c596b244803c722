"""Jet tagging on product manifolds. Names are imported on first use, so that workers start quickly."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Tagger": "tagger",
    "TaggerSettings": "settings",
    "embed_files": "jobs",
    "embed_jets": "analysis.embedding",
    "export_hls": "export.hls",
    "export_onnx": "export.onnx_graph",
    "measure_delta": "analysis.delta",
    "scan_geometries": "scan.run",
    "score_files": "analysis.scoring",
    "score_jets": "analysis.metrics",
    "simulate_jets": "simulation.jobs",
    "tag_files": "jobs",
    "train_tagger": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
