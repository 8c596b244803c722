"""The look that all plots share."""

from contextlib import AbstractContextManager

import matplotlib.style
import mplhep
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#000000", "#009E73", "#E69F00", "#0072B2", "#D55E00", "#CC79A7", "#56B4E9", "#999999")
_SMALLER = {
    "axes.linewidth": 1,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "figure.constrained_layout.use": True,
    "font.family": "DejaVu Sans",  # comes with matplotlib, and has Greek letters
    "font.size": 12,
    "mathtext.fontset": "dejavusans",
    **{f"{axis}tick.{kind}.size": size for axis in "xy" for kind, size in (("major", 5), ("minor", 2.5))},
}


def plot_style() -> AbstractContextManager[None]:
    """Make and save figures within this. It starts from the defaults, whatever the user's own settings are."""
    return matplotlib.style.context(["default", mplhep.style.ROOT, _SMALLER])


def literal(text: str) -> str:
    """A user's name as a label: never parsed as mathematics, and never hidden from a legend."""
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")
