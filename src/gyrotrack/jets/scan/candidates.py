"""Which models a scan trains, and which of them go on when it has a budget."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.geometry import Signature
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.settings import TaggerSettings

FAMILIES = ("R", "H", "RxR", "HxH", "RxH", "RxS", "HxS")  # the paper's study
DIMENSIONS = (2, 4, 8, 16, 32)
MAX_DIMENSION = 256  # the most that a budget is filled up to
FINALISTS, MAX_HALVINGS = 4, 3  # an eighth of the steps is the least that still ranks models


def expand(geometries: Sequence[str], dimensions: Sequence[int]) -> list[str]:
    """A family such as `RxH` at each total dimension, shared evenly; a signature such as `R2xH6` as is."""
    found = [name for text in geometries for name in _members(text, dimensions)]
    if not found:
        raise GyrotrackError("nothing to scan; give geometries, and dimensions of at least 1 for each factor")
    return list(dict.fromkeys(found))


def _members(text: str, dimensions: Sequence[int]) -> Iterator[str]:
    if any(map(str.isdigit, text)):
        yield str(Signature.parse(text))
        return
    kinds = Signature.parse("".join(c + "1" * (c in "HRShrs") for c in text)).family.split("x")
    for total in (total for total in dimensions if total >= len(kinds)):
        share, extra = divmod(total, len(kinds))
        yield "x".join(f"{kind}{share + (i < extra)}" for i, kind in enumerate(kinds))


def size_of(settings: TaggerSettings) -> int:
    """The parameters of a tagger for two classes."""
    return build_network(settings.architecture, settings.inputs, 2).size


def candidates(
    settings: TaggerSettings,
    geometries: Sequence[str],
    dimensions: Sequence[int] | None,
    jet_geometries: Sequence[str | None],
    budget: int | None,
) -> list[TaggerSettings]:
    """Each geometry with each jet geometry. A budget without `dimensions` adds each family's largest that fits."""
    names = expand(geometries, dimensions or DIMENSIONS)
    found = [settings.on(name, jet) for jet in jet_geometries for name in names]
    if budget is not None:
        least = min(map(size_of, found))
        if not dimensions:
            found += [
                big
                for jet in jet_geometries
                for text in geometries
                for big in _largest(settings, text, jet, budget)
            ]
        if not (found := [each for each in found if size_of(each) <= budget]):
            raise GyrotrackError(f"--budget {budget}: the smallest of these models has {least} parameters")
    return list({each.architecture: each for each in found}.values())


def _largest(settings: TaggerSettings, family: str, jet: str | None, budget: int) -> list[TaggerSettings]:
    members = [settings.on(name, jet) for name in _members(family, range(1, MAX_DIMENSION + 1))]
    return members[: bisect_right(members, budget, key=size_of)][-1:]


def flat_twin(settings: TaggerSettings) -> TaggerSettings:
    """The same layers with every factor flat. It lacks only the curvatures, one parameter for each."""
    own, jet = (
        text and str(Signature.parse(text).flattened)
        for text in (settings.architecture.geometry, settings.architecture.jet_geometry)
    )
    return settings.on(own, jet)


def halvings(entrants: int) -> int:
    """How many rounds come before the final."""
    return next(n for n in count() if n == MAX_HALVINGS or entrants <= FINALISTS * 2**n)


def on_front(costs: np.ndarray) -> np.ndarray:
    """(models,): whether no other is as low in all `costs` (models, k), and lower in one."""
    gaps: Any = costs - costs[:, None]
    return ~((gaps.max(2) <= 0) & (gaps.min(2) < 0)).any(1)


def better_half(accuracy: Sequence[float], size: Sequence[int]) -> list[int]:
    """The front of accuracy against size first, then the front of the rest, and so on; each by accuracy."""
    costs, ranked = np.c_[np.negative(accuracy), size], list[int]()
    left = np.argsort(costs[:, 0], kind="stable")
    while len(left):
        front = on_front(costs[left])
        ranked, left = ranked + left[front].tolist(), left[~front]
    return sorted(ranked[: (len(ranked) + 1) // 2])
