"""One event's tracks: in 3D with Plotly, and as two flat views for where there is no WebGL."""

from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from matplotlib.figure import Figure

from gyrotrack.core.events import NOISE
from gyrotrack.reports.tracks.inputs import Event
from gyrotrack.tracking.matching import match_tracks

BACKGROUND, INK, HIT_COLOUR = "#0a0e1a", "#d5dbe8", "#9aa7bd"
# From the lowest pT of each class in GeV: its colour, opacity and width. Soft tracks are most, so they are faintest.
# None is opaque, or Plotly would draw it first, beneath the others.
CLASSES = {
    0.0: ("#4a72f0", 0.3, 1.0),
    0.5: ("#22b8e6", 0.3, 1.0),
    1.0: ("#6fe8b0", 0.45, 1.2),
    2.0: ("#ffd23f", 0.75, 2.0),
    5.0: ("#ff5c4d", 0.99, 4.0),
}
PLAIN_STYLE, FAKE_STYLE = ("#22b8e6", 0.4, 1.0), ("#ff4fd8", 0.99, 2.5)
MAX_POINTS = 200_000  # in one trace; it bounds the page's size and the browser's work
BEAM_MM = 3.0  # a track that passes this close to the beam is drawn from there
# The beam runs along the scene's x, so that the scene's vertical is the detector's y.
VIEWS = {"3D": (1.15, -1.85, 0.6), "Along the beam": (2.7, 0, 0), "From the side": (0, -2.2, 0)}


class Lines(NamedTuple):
    """Tracks in one style. `points` (n, 3) has a row of NaN after each, and `about` (n, 3) its id, pT and η."""

    name: str
    style: tuple[str, float, float]
    points: np.ndarray
    about: np.ndarray


def track_lines(event: Event) -> list[Lines]:
    """The tracks by class of pT, each through its hits outwards from the beam; and last the fakes, if known."""
    on_track = event.labels != NOISE
    track_id, track = np.unique(event.labels[on_track], return_inverse=True)
    fits = event.fits or dict.fromkeys(("pt", "eta", "phi", "d0", "z0"), np.full(len(track_id), np.nan))
    perigee = np.c_[-fits["d0"] * np.sin(fits["phi"]), fits["d0"] * np.cos(fits["phi"]), fits["z0"]]
    prompt, hits = np.abs(fits["d0"]) < BEAM_MM, event.xyz[on_track]
    points = np.r_[perigee[prompt], hits, np.full_like(perigee, np.nan)]
    owner = np.r_[np.flatnonzero(prompt), track, : len(track_id)]
    outwards = np.linalg.norm(points - np.where(prompt[:, None], perigee, 0)[owner], axis=1)  # NaN sorts last
    order = np.lexsort((outwards, owner))
    points, owner = points[order].astype(np.float32), owner[order]
    about = np.c_[track_id - NOISE, fits["pt"], fits["eta"]].astype(np.float32)

    groups = [("Not fitted" if event.fits else "Tracks", PLAIN_STYLE, np.isnan(fits["pt"]))]
    for (low, style), high in zip(CLASSES.items(), [*list(CLASSES)[1:], np.inf], strict=True):
        name = f"over {low:g}" if high == np.inf else f"{low:g} to {high:g}" if low else f"under {high:g}"
        groups.append((f"pT {name} GeV", style, (fits["pt"] >= low) & (fits["pt"] < high)))
    if event.truth and event.complete:
        fake = match_tracks(event.labels[event.truth.rows], event.truth.particle_id).majority == 0
        groups.append(("Fakes", FAKE_STYLE, fake))
    lines = []
    for name, style, chosen in groups:
        if len(rows := np.flatnonzero(chosen[owner])):
            shown = chosen & (chosen.cumsum() % -(-len(rows) // MAX_POINTS) == 0)
            rows = rows[shown[owner[rows]]]
            lines.append(
                Lines(_counted(name, shown.sum(), chosen.sum()), style, points[rows], about[owner[rows]])
            )
    return lines


def _counted(name: str, shown: int, total: int) -> str:
    return f"{name} ({total:,})" if shown == total else f"{name} ({shown:,} of {total:,})"


def _scene(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("yzx", points.astype(np.float32).T, strict=True))


def interactive(event: Event, lines: list[Lines]) -> str:
    """HTML with Plotly's script in it. Each class is one trace, since a trace for each track would crawl.

    No text of the user's may go in here: Plotly reads its labels as markup.
    """
    traces = []
    for name, (colour, opacity, width), points, about in lines:
        fitted = "<br>pT %{customdata[1]:.2f} GeV<br>η %{customdata[2]:.2f}" * bool(np.isfinite(about).all())
        traces.append(
            go.Scatter3d(
                **_scene(points),
                name=name,
                mode="lines",
                line={"color": colour, "width": width},
                opacity=opacity,
                visible="legendonly" if (colour, opacity, width) == FAKE_STYLE else True,
                customdata=about,
                hovertemplate=f"track %{{customdata[0]:d}}{fitted}<extra></extra>",
            )
        )
    for name, rows in (("Hits on tracks", event.labels != NOISE), ("Other hits", event.labels == NOISE)):
        if total := int(rows.sum()):
            hits = event.xyz[rows][:: -(-total // MAX_POINTS)]
            traces.append(
                go.Scatter3d(
                    **_scene(hits),
                    name=_counted(name, len(hits), total),
                    mode="markers",
                    marker={"symbol": "square", "size": 1, "color": HIT_COLOUR},  # a circle is many triangles
                    visible="legendonly" if lines else True,
                    opacity=0.7,
                    hoverinfo="skip",
                )
            )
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


def _reach(xyz: np.ndarray) -> tuple[float, float]:
    """The largest radius and |z|, with a margin."""
    return 1.03 * np.hypot(*xyz.T[:2]).max(initial=1), 1.03 * np.abs(xyz[:, 2]).max(initial=1)


def _layout(xyz: np.ndarray) -> dict[str, Any]:
    radius, length = _reach(xyz)
    sizes, cameras = {"x": length, "y": radius, "z": radius}, {}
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
            "aspectratio": {axis: 2.6 * size / max(length, 2.6 * radius) for axis, size in sizes.items()},
            "camera": cameras["3D"],
        },
        "updatemenus": [
            {"type": "buttons", "direction": "right", "buttons": views, "showactive": False}
            | {
                "x": 0.01,
                "y": 0.02,
                "xanchor": "left",
                "yanchor": "bottom",
                "font": {"color": BACKGROUND},
                "bgcolor": INK,
            }
        ],
    }


def projections(event: Event, lines: list[Lines]) -> Figure:
    """The event along the beam and from the side, on one scale."""
    radius, length = _reach(event.xyz)
    length = float(np.clip(length, radius, 4 * radius))
    figure = Figure((13, 13 * radius / (radius + length) + 0.75), facecolor=BACKGROUND)
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(radius, length))
    for axes, across, reach in zip(panels, (0, 2), (radius, length), strict=True):
        for name, (colour, opacity, width), points, _ in lines:
            if (colour, opacity, width) != FAKE_STYLE:
                axes.plot(
                    *points.T[[across, 1]],
                    "-",
                    color=colour,
                    alpha=opacity,
                    linewidth=0.25 * width,
                    label=name,
                )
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
