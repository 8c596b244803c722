"""The options that `tracks score` and `tracks report` share: an experiment's way to score."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gyrotrack.core.errors import GyrotrackError

if TYPE_CHECKING:
    from gyrotrack.tracking.evaluation.rules import ScoringRules

Purity = Annotated[
    float | None,
    typer.Option(
        help="A track matches a particle that left over this share of its hits, as in 0.7.",
        show_default="double majority",
    ),
]
MinHits = Annotated[
    int | None, typer.Option(min=1, help="Count particles from this many hits.", show_default="4")
]
MinTrackHits = Annotated[int | None, typer.Option(min=1, help="Count tracks from this many hits.")]
Select = Annotated[str | None, typer.Option(metavar="CUT", help="Count only such particles, as in 'pt > 1'.")]
Categories = Annotated[
    list[str] | None,
    typer.Option(
        "--category", metavar="NAME=CUT", help="Particles with figures of their own; can be repeated."
    ),
]
ParticleFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--particles", help="A row for each particle, for the cuts.", show_default="those beside the hits"
    ),
]


def scoring_rules(
    purity: float | None,
    min_hits: int | None,
    min_track_hits: int | None,
    select: str | None,
    categories: list[str] | None,
) -> "ScoringRules | None":
    """None if no option was given."""
    from gyrotrack.tracking.evaluation.rules import ScoringRules

    cuts: dict[str, str] = {}
    for text in categories or ():
        name, _, cut = (part.strip() for part in text.partition("="))
        if not name.replace("-", "_").isidentifier() or not cut or cut.startswith("=") or name in cuts:
            raise GyrotrackError(
                f"--category {text}: give each a name of its own and a cut, as in 'central=abs(eta) < 1'"
            )
        cuts[name] = cut
    options: dict[str, Any] = {
        "purity": purity,
        "min_hits": min_hits,
        "min_track_hits": min_track_hits,
        "select": select,
        "categories": cuts or None,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return ScoringRules(**given) if given else None
