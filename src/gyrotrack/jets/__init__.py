"""Jet tagging on product manifolds. Names are imported on first use, so that workers start quickly."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Tagger": "tagger",
    "TaggerSettings": "settings",
    "embed_files": "embedding",
    "embed_jets": "embedding",
    "export_onnx": "export",
    "measure_delta": "delta",
    "scan_geometries": "scan",
    "score_files": "scoring",
    "score_jets": "metrics",
    "simulate_jets": "simulation.samples",
    "tag_files": "tagging",
    "train_tagger": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
