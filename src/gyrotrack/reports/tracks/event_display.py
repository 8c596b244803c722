"""One event's tracks: in 3D with Plotly, and as two flat views for where there is no WebGL."""

import math
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from matplotlib.figure import Figure

from gyrotrack.core.events import NOISE
from gyrotrack.tracking.evaluation.survey import ShownEvent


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
PLAIN_STYLE = LineStyle("#22b8e6", 0.4, 1.0)
FAKE_STYLE = LineStyle("#ff4fd8", 0.99, 2.5)
MAX_POINTS = 200_000  # in one trace; it bounds the page's size and the browser's work
BEAM_MM = 3.0  # a track that passes this close to the beam is drawn from there
# The beam runs along the scene's x, so that the scene's vertical is the detector's y.
VIEWS = {"3D": (1.15, -1.85, 0.6), "Along the beam": (2.7, 0, 0), "From the side": (0, -2.2, 0)}
SCENE_LENGTH = 2.6  # in Plotly's units, which fills the frame from those views


class TrackLines(NamedTuple):
    """Tracks in one style. `points` (n, 3) has a row of NaN after each, and `about` (n, 3) its id, pT and η."""

    name: str
    style: LineStyle
    points: np.ndarray
    about: np.ndarray


def track_lines(event: ShownEvent) -> list[TrackLines]:
    """The tracks by class of pT, each through its hits in the order of its flight; and last the fakes, if known."""
    label, track = np.unique(event.labels[event.flight], return_inverse=True)
    fits = event.fits or dict.fromkeys(("pt", "eta", "phi", "d0", "z0"), np.full(len(label), np.nan))
    perigee = np.column_stack(
        [-fits["d0"] * np.sin(fits["phi"]), fits["d0"] * np.cos(fits["phi"]), fits["z0"]]
    )
    prompt = np.flatnonzero(np.abs(fits["d0"]) < BEAM_MM)
    points = np.concatenate([perigee[prompt], event.xyz[event.flight], np.full_like(perigee, np.nan)])
    owner = np.concatenate([prompt, track, np.arange(len(label))])
    order = np.argsort(owner, kind="stable")
    points = points[order].astype(np.float32)
    owner = owner[order]
    about = np.column_stack([label - NOISE, fits["pt"], fits["eta"]]).astype(np.float32)

    groups = [("Not fitted" if event.fits else "Tracks", PLAIN_STYLE, np.isnan(fits["pt"]))]
    for name, (low, high, style) in PT_CLASSES.items():
        groups.append((name, style, (fits["pt"] >= low) & (fits["pt"] < high)))
    if event.fakes is not None:
        groups.append(("Fakes", FAKE_STYLE, np.isin(label, event.fakes)))
    lines = []
    for name, style, chosen in groups:
        if chosen.any():
            shown = chosen & (chosen.cumsum() % _stride(chosen[owner].sum()) == 0)
            rows = shown[owner]
            name = _counted(name, shown.sum(), chosen.sum())
            lines.append(TrackLines(name, style, points[rows], about[owner[rows]]))
    return lines


def _stride(points: int) -> int:
    """One in so many is drawn."""
    return math.ceil(points / MAX_POINTS)


def _counted(name: str, shown: int, total: int) -> str:
    return f"{name} ({total:,})" if shown == total else f"{name} ({shown:,} of {total:,})"


def _scene(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("yzx", points.astype(np.float32).T, strict=True))


def interactive(event: ShownEvent, lines: list[TrackLines]) -> str:
    """HTML with Plotly's script in it. Each class is one trace, since a trace for each track would crawl.

    No text of the user's may go in here: Plotly reads its labels as markup.
    """
    traces = [_line_trace(each) for each in lines]
    for name, rows in (("Hits on tracks", event.labels != NOISE), ("Other hits", event.labels == NOISE)):
        if rows.any():
            traces.append(_hit_trace(name, event.xyz[rows], visible=not lines))
    buttons = [["orbitRotation", "pan3d", "zoom3d", "resetCameraDefault3d", "toImage"]]
    config = {
        "displaylogo": False,
        "modeBarButtons": buttons,
        "toImageButtonOptions": {"filename": "event", "scale": 2},
    }
    return str(
        go.Figure(traces, _layout(event.xyz)).to_html(
            config=config, full_html=False, include_plotlyjs=True, div_id="event", default_height="40rem"
        )
    )


def _line_trace(lines: TrackLines) -> go.Scatter3d:
    hover = "track %{customdata[0]:d}"
    if np.isfinite(lines.about).all():
        hover += "<br>pT %{customdata[1]:.2f} GeV<br>η %{customdata[2]:.2f}"
    return go.Scatter3d(
        **_scene(lines.points),
        name=lines.name,
        mode="lines",
        line={"color": lines.style.colour, "width": lines.style.width},
        opacity=lines.style.opacity,
        visible="legendonly" if lines.style == FAKE_STYLE else True,
        customdata=lines.about,
        hovertemplate=f"{hover}<extra></extra>",
    )


def _hit_trace(name: str, xyz: np.ndarray, visible: bool) -> go.Scatter3d:
    shown = xyz[:: _stride(len(xyz))]
    return go.Scatter3d(
        **_scene(shown),
        name=_counted(name, len(shown), len(xyz)),
        mode="markers",
        marker={"symbol": "square", "size": 1, "color": HIT_COLOUR},  # a circle is many triangles
        visible=True if visible else "legendonly",
        opacity=0.7,
        hoverinfo="skip",
    )


def _reach(xyz: np.ndarray) -> tuple[float, float]:
    """The largest radius and |z|, with a margin."""
    return 1.03 * np.hypot(*xyz.T[:2]).max(initial=1), 1.03 * np.abs(xyz[:, 2]).max(initial=1)


def _layout(xyz: np.ndarray) -> dict[str, Any]:
    radius, length = _reach(xyz)
    sizes = {"x": length, "y": radius, "z": radius}
    scale = SCENE_LENGTH / max(length, SCENE_LENGTH * radius)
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
                f"{axis}axis": {"visible": False, "showspikes": False, "range": (-size, size)}
                for axis, size in sizes.items()
            },
            "aspectmode": "manual",
            "aspectratio": {axis: scale * size for axis, size in sizes.items()},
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
    """The event along the beam and from the side, on one scale."""
    radius, length = _reach(event.xyz)
    length = float(np.clip(length, radius, 4 * radius))
    figure = Figure((13, 13 * radius / (radius + length) + 0.75), facecolor=BACKGROUND)
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(radius, length))
    for axes, across, reach in zip(panels, (0, 2), (radius, length), strict=True):
        for name, style, points, _ in lines:
            if style != FAKE_STYLE:
                look = {"color": style.colour, "alpha": style.opacity, "linewidth": 0.25 * style.width}
                axes.plot(points[:, across], points[:, 1], "-", label=name, **look)
        axes.set(xlim=(-reach, reach), ylim=(-radius, radius), aspect="equal", facecolor=BACKGROUND)
        axes.set_xlabel(f"${'xyz'[across]}$ [mm]", color=INK)
        axes.tick_params(which="both", colors=INK, labelsize=9)
        axes.spines[:].set_color(INK)
    panels[0].set_ylabel("$y$ [mm]", color=INK)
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
