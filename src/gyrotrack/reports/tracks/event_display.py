"""One event's tracks: in 3D with Plotly, and as two flat views for where there is no WebGL."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from matplotlib.figure import Figure

from gyrotrack.core.events import NOISE
from gyrotrack.tracking.evaluation.shown import ShownEvent


class LineStyle(NamedTuple):
    colour: str
    opacity: float  # never 1, or Plotly would draw the lines first, beneath the others
    width: float


BACKGROUND = "#0a0e1a"
INK = "#d5dbe8"
HIT_COLOUR = "#9aa7bd"
# Each class of pT, with its limits in GeV. Soft tracks are most, so they are faintest.
PT_CLASSES = {
    "pT under 0.5 GeV": (0, 0.5, LineStyle("#4a72f0", 0.3, 1.0)),
    "pT 0.5 to 1 GeV": (0.5, 1, LineStyle("#22b8e6", 0.3, 1.0)),
    "pT 1 to 2 GeV": (1, 2, LineStyle("#6fe8b0", 0.45, 1.2)),
    "pT 2 to 5 GeV": (2, 5, LineStyle("#ffd23f", 0.75, 2.0)),
    "pT over 5 GeV": (5, np.inf, LineStyle("#ff5c4d", 0.99, 4.0)),
}
P_LIMITS_GEV = (0, 3, 6, 12, 25, np.inf)  # of the same classes, for a fit that gives p
PLAIN_STYLE = LineStyle("#22b8e6", 0.4, 1.0)
FAKE_STYLE = LineStyle("#ff4fd8", 0.99, 2.5)
MAX_POINTS = 200_000  # in one trace; it bounds the page's size and the browser's work
MANY_TRACKS = 2500  # in an event; with fewer, its lines are bolder
HOVER = {"pt": "pT %{#:.2f} GeV", "p": "p %{#:.2f} GeV", "eta": "η %{#:.2f}"}
HOVER |= {f"t{name}": f"t{name} %{{#:.4f}}" for name in "xyz"}
BEAM_MM = 3.0  # a track that passes this close to the beam is drawn from there
# The beam runs along the scene's x, so that the scene's vertical is the detector's y.
VIEWS = {"3D": (1.15, -1.85, 0.6), "Along the beam": (2.7, 0, 0), "From the side": (0, -2.2, 0)}
SCENE_LENGTH = 2.6  # in Plotly's units, which fills the frame from those views


class TrackLines(NamedTuple):
    """Tracks in one style. `points` (n, 3) has a row of NaN after each, and `about` (n, k) its id and some figures.

    `hover` puts those into words.
    """

    name: str
    style: LineStyle
    points: np.ndarray
    about: np.ndarray
    hover: str


def _classes(momentum: str) -> dict[str, tuple[float, float, LineStyle]]:
    if momentum == "pt":
        return PT_CLASSES
    classes = {}
    for (low, high), (*_, style) in zip(pairwise(P_LIMITS_GEV), PT_CLASSES.values(), strict=True):
        words = f"under {high}" if low == 0 else f"over {low}" if high == np.inf else f"{low} to {high}"
        classes[f"p {words} GeV"] = low, high, style
    return classes


def track_lines(event: ShownEvent) -> list[TrackLines]:
    """The tracks by class of momentum, each through its hits in the order of flight; and last the fakes, if known."""
    label, track = np.unique(event.labels[event.flight], return_inverse=True)
    given = {name: column for name, column in (event.fits or {}).items() if np.isfinite(column).any()}
    momentum = "p" if "p" in given else "pt"
    fits = dict.fromkeys(("pt", "phi", "d0", "z0"), np.full(len(label), np.nan)) | given
    perigee = np.column_stack(
        [-fits["d0"] * np.sin(fits["phi"]), fits["d0"] * np.cos(fits["phi"]), fits["z0"]]
    )
    radii = np.hypot(*event.xyz.T[:2])
    starts_near = radii.min() < radii.max() / 4  # or a straight line to the first hit would look like a kink
    prompt = np.flatnonzero((np.abs(fits["d0"]) < BEAM_MM) & event.from_beam & starts_near)
    points = np.concatenate([perigee[prompt], event.xyz[event.flight], np.full_like(perigee, np.nan)])
    owner = np.concatenate([prompt, track, np.arange(len(label))])
    order = np.argsort(owner, kind="stable")
    points = points[order].astype(np.float32)
    owner = owner[order]
    told = [name for name in HOVER if name in given]
    about = np.column_stack([label - NOISE, *(fits[name] for name in told)]).astype(np.float32)
    hover = "".join("<br>" + HOVER[name].replace("#", f"customdata[{k + 1}]") for k, name in enumerate(told))

    groups = [("Not fitted" if momentum in given else "Tracks", PLAIN_STYLE, np.isnan(fits[momentum]))]
    for name, (low, high, style) in _classes(momentum).items():
        groups.append((name, style, (fits[momentum] >= low) & (fits[momentum] < high)))
    if event.fakes is not None:
        groups.append(("Fakes", FAKE_STYLE, np.isin(label, event.fakes)))
    lines = []
    for name, style, chosen in groups:
        if chosen.any():
            shown = chosen & (chosen.cumsum() % _stride(chosen[owner].sum()) == 0)
            rows = shown[owner]
            name = _counted(name, shown.sum(), chosen.sum())
            lines.append(TrackLines(name, style, points[rows], about[owner[rows]], hover))
    return lines


def _stride(points: int) -> int:
    """One in so many is drawn."""
    return math.ceil(points / MAX_POINTS)


def _counted(name: str, shown: int, total: int) -> str:
    return f"{name} ({total:,})" if shown == total else f"{name} ({shown:,} of {total:,})"


def _coordinates(event: ShownEvent) -> list[int]:
    """The two across the detector's axis, and then that along it."""
    return [(event.axis + k) % 3 for k in (1, 2, 3)]


def _scene(event: ShownEvent, points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("yzx", points[:, _coordinates(event)].astype(np.float32).T, strict=True))


def _boldness(event: ShownEvent) -> float:
    """From 1 in a crowded event to 3 in a sparse one."""
    return float(np.clip(np.sqrt(MANY_TRACKS / len(np.unique(event.labels))), 1, 3))


def _opacity(event: ShownEvent, style: LineStyle) -> float:
    return min(style.opacity * _boldness(event), 0.99)


def interactive(event: ShownEvent, lines: list[TrackLines]) -> str:
    """HTML with Plotly's script in it. Each class is one trace, since a trace for each track would crawl.

    No text of the user's may go in here: Plotly reads its labels as markup.
    """
    traces = [_line_trace(event, each) for each in lines]
    for name, rows in (("Hits on tracks", event.labels != NOISE), ("Other hits", event.labels == NOISE)):
        if rows.any():
            traces.append(_hit_trace(event, name, event.xyz[rows], not lines or not event.barrel))
    buttons = [["orbitRotation", "pan3d", "zoom3d", "resetCameraDefault3d", "toImage"]]
    config = {
        "displaylogo": False,
        "modeBarButtons": buttons,
        "toImageButtonOptions": {"filename": "event", "scale": 2},
    }
    return str(
        go.Figure(traces, _layout(event)).to_html(
            config=config, full_html=False, include_plotlyjs=True, div_id="event", default_height="40rem"
        )
    )


def _line_trace(event: ShownEvent, lines: TrackLines) -> go.Scatter3d:
    hover = "track %{customdata[0]:d}"
    if np.isfinite(lines.about).all():
        hover += lines.hover
    return go.Scatter3d(
        **_scene(event, lines.points),
        name=lines.name,
        mode="lines",
        line={"color": lines.style.colour, "width": lines.style.width},
        opacity=_opacity(event, lines.style),
        visible="legendonly" if lines.style == FAKE_STYLE else True,
        customdata=lines.about,
        hovertemplate=f"{hover}<extra></extra>",
    )


def _hit_trace(event: ShownEvent, name: str, xyz: np.ndarray, visible: bool) -> go.Scatter3d:
    shown = xyz[:: _stride(len(xyz))]
    return go.Scatter3d(
        **_scene(event, shown),
        name=_counted(name, len(shown), len(xyz)),
        mode="markers",
        marker={"symbol": "square", "size": 1, "color": HIT_COLOUR},  # a circle is many triangles
        visible=True if visible else "legendonly",
        opacity=0.7,
        hoverinfo="skip",
    )


def _bounds(event: ShownEvent) -> np.ndarray:
    """(3, 2) the range to show of each of the `_coordinates`. A barrel's are centred on its axis."""
    xyz = event.xyz[:, _coordinates(event)].astype(float)
    if event.from_beam:
        radius, length = np.hypot(*xyz.T[:2]).max(initial=1), np.abs(xyz[:, 2]).max(initial=1)
        return 1.03 * np.outer([radius, radius, length], [-1, 1])
    half = np.ptp(xyz, axis=0) / 2
    middle = xyz.min(0) + half
    if event.barrel:
        half[:2] = half[:2].max()
    return middle[:, None] + 1.05 * np.outer(np.where(half > 0, half, 1), [-1, 1])


def _layout(event: ShownEvent) -> dict[str, Any]:
    bounds = _bounds(event)
    half = np.diff(bounds)[:, 0] / 2
    if not event.barrel:  # a telescope is forty times as long as it is wide
        half[:2] *= max(1, half[2] / half[:2].max() / SCENE_LENGTH)
    scale = SCENE_LENGTH / max(half[2], SCENE_LENGTH * half[:2].max())
    cameras = {}
    for name, eye in VIEWS.items():
        cameras[name] = {
            "eye": dict(zip("xyz", eye, strict=True)),
            "up": {"x": 0, "y": 0, "z": 1},
            "center": dict.fromkeys("xyz", 0),
        }
    views = [
        {"label": name, "method": "relayout", "args": ["scene.camera", at]} for name, at in cameras.items()
    ]
    return {
        "template": "none",
        "paper_bgcolor": BACKGROUND,
        "font": {"color": INK, "family": "system-ui, sans-serif"},
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": True,
        "legend": {"x": 0.01, "y": 0.98, "itemsizing": "constant", "bgcolor": "rgba(10,14,26,0.6)"},
        "scene": {
            **{
                f"{axis}axis": {"visible": False, "showspikes": False, "range": ends.tolist()}
                for axis, ends in zip("yzx", bounds, strict=True)
            },
            "aspectmode": "manual",
            "aspectratio": dict(zip("yzx", (scale * half).tolist(), strict=True)),
            "camera": cameras["3D"],
        },
        "updatemenus": [
            {
                "type": "buttons",
                "direction": "right",
                "buttons": views,
                "showactive": False,
                "x": 0.01,
                "y": 0.02,
                "xanchor": "left",
                "yanchor": "bottom",
                "font": {"color": BACKGROUND},
                "bgcolor": INK,
            }
        ],
    }


def projections(event: ShownEvent, lines: list[TrackLines]) -> Figure:
    """A barrel along its axis and from the side, on one scale. Planes from above and from the side, stretched."""
    bounds, coordinates = _bounds(event), _coordinates(event)
    if event.barrel:
        radius, length = np.diff(bounds)[1:, 0] / 2
        length = float(np.clip(length, radius, 4 * radius))
        bounds[2] = bounds[2].mean() + np.array([-length, length])
        figure = Figure((13, 13 * radius / (radius + length) + 0.75), facecolor=BACKGROUND)
        panels = figure.subplots(1, 2, sharey=True, width_ratios=(radius, length))
        views = (0, 1), (2, 1)
    else:
        figure = Figure((13, 7.5), facecolor=BACKGROUND)
        panels = figure.subplots(2, 1, sharex=True)
        views = (2, 0), (2, 1)
    for axes, view in zip(panels, views, strict=True):
        across, up = (coordinates[k] for k in view)
        if not event.barrel:  # they show where the planes are
            hits = event.xyz[:: _stride(len(event.xyz))]
            axes.plot(hits[:, across], hits[:, up], ".", color=HIT_COLOUR, markersize=_boldness(event))
        for name, style, points, *_ in lines:
            if style != FAKE_STYLE:
                width = 0.25 * style.width ** (1 / _boldness(event)) * _boldness(event)
                look = {"color": style.colour, "alpha": _opacity(event, style), "linewidth": width}
                axes.plot(points[:, across], points[:, up], "-", label=name, **look)
        axes.set(xlim=bounds[view[0]], ylim=bounds[view[1]], facecolor=BACKGROUND)
        axes.set_aspect("equal" if event.barrel else "auto")
        axes.set_xlabel(f"${'xyz'[across]}$ [mm]", color=INK)
        axes.set_ylabel(f"${'xyz'[up]}$ [mm]", color=INK)
        axes.tick_params(which="both", colors=INK, labelsize=9)
        axes.spines[:].set_color(INK)
        axes.label_outer()
    if lines:
        key = figure.legend(
            *panels[0].get_legend_handles_labels(),
            loc="outside upper center",
            ncols=6,
            fontsize=10,
            labelcolor=INK,
        )
        for line in key.get_lines():
            line.set(alpha=1, linewidth=2)
    return figure
