"""What counts as a match, and which particles and tracks count at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.io.cuts import Cut
from gyrotrack.io.owners import MIN_WEIGHTED_HITS
from gyrotrack.tracking.evaluation.matches import MAJORITY

ALL = "all"  # the category of every particle that counts


@dataclass(frozen=True)
class ScoringRules:
    """An experiment's way to score tracks.

    Parameters
    ----------
    purity
        A track matches a particle that left over this share of its hits, as with LHCb's 0.7. By default, each must
        have over half of the other's hits.
    min_hits
        Particles with fewer labelled hits do not count.
    min_track_hits
        Tracks with fewer labelled hits are left out, as if they had not been found.
    select
        A cut that particles must pass to count. It may use any column of the truth or the particles, `hits`, and
        with momenta and vertices `pt`, `p`, `eta`, `phi`, `radius` and `z`.
    categories
        Further cuts, by name. Each gets figures of its own.

    Example
    -------
    >>> lhcb = gyrotrack.ScoringRules(purity=0.7, min_hits=3, categories={"long": "is_long and abs(pdg_id) != 11"})
    """

    purity: float | None = None
    min_hits: int = MIN_WEIGHTED_HITS
    min_track_hits: int = 1
    select: str | None = None
    categories: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.purity is not None and not MAJORITY <= self.purity < 1:
            raise GyrotrackError(f"the purity must be at least {MAJORITY} and below 1, not {self.purity:g}")
        for name in self.categories:
            if name == ALL or not name[:1].isalnum():  # a spreadsheet would run a name such as =A1
                raise GyrotrackError(
                    f"a category's name must start with a letter or digit, and not be {ALL}: {name!r}"
                )
        _ = self.cuts  # so that a bad one is refused before any work

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        """By category. That of `ALL` holds for the others too."""
        texts = {ALL: self.select or "hits > 0", **self.categories}
        return {name: Cut(text) for name, text in texts.items()}

    @property
    def columns(self) -> set[str]:
        """Those that the cuts need."""
        return {name for cut in self.cuts.values() for name in cut.columns}
