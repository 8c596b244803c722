"""Draws the figures of `how-it-works.md`, by taking the demo event through the `fast` tracker a stage at a time.

`make docs` runs it. The truth only colours the figures; the tracker never sees it.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gyrotrack import Tracker
from gyrotrack.tracking.demo import EVENT
from gyrotrack.tracking.detector.hit_table import LAYER_BIN, POINT
from gyrotrack.tracking.detector.layers import BINS_PER_LAYER
from gyrotrack.tracking.detector.points import BatchPoints, distinct_points
from gyrotrack.tracking.finding.extrapolation import PIVOT, CrossingState
from gyrotrack.tracking.finding.micrographs import CROSSING, HIT
from gyrotrack.tracking.finding.pivots import NO_HIT
from gyrotrack.tracking.finding.roads import U_GAIN, U_SHIFT, residual_table, sort_into_rings
from gyrotrack.tracking.helix import PHI, R, Z, rough_exp
from gyrotrack.tracking.search import unsettled

TRUE = "#009E73"
FALSE = "#D55E00"
CHOSEN = "#0072B2"
FAINT = "#B0B0B0"
WEDGE_RAD = 0.45  # the slice that is drawn, on each side of the example track
WEDGE_SLOPE = 0.45  # in dz/dr
WEDGE_Z_MM = 40.0  # its half-length along the beam line


class Stages:
    """All that the first round makes of the event, and one of its candidates, `example`, to follow."""

    def __init__(self) -> None:
        self.event = pq.read_table(EVENT)
        self.xyz = np.column_stack([self.event[axis] for axis in "xyz"])
        self.tracker = Tracker.load("fast", "cpu")
        self.layers = self.tracker.detector.layers
        self.round = self.tracker.rounds[0]
        points, self.point_of_row = distinct_points(BatchPoints.of([self.xyz], self.tracker.device))

        self.table, self.pairs = self.round.pairs(self.tracker.detector.place(points)[0])
        self.doublets = self.round.doublets(self.table, self.pairs)
        self.joins = self.round.joins(self.table, self.doublets)
        self.triplets = self.round.triplets(self.table, self.doublets, self.joins)
        self.pivots = self.round.pivots(self.table, self.doublets, self.triplets)
        self.graphs = self.round.micrographs(
            self.table, sort_into_rings(self.table, self.layers), self.pivots
        )
        self.found = self.round.score(self.table, self.graphs, trial=0).candidates

        self.r, self.z, self.phi = self.table.hits[[R, Z, PHI]].numpy()
        self.layer = self.table.tags[LAYER_BIN].numpy() // BINS_PER_LAYER
        self.particle = self.of_hits(self.event["particle_id"].to_numpy())
        self.example = max(range(len(self.found.real)), key=self._how_instructive)
        self.path = self.path_hits(self.example)

    def of_hits(self, column: np.ndarray) -> np.ndarray:
        """A column of the event's rows, in the order of the hit table."""
        of_points = np.empty(int(self.point_of_row.max()) + 1, column.dtype)
        of_points[self.point_of_row] = column
        return of_points[self.table.tags[POINT]]

    def path_hits(self, candidate: int) -> np.ndarray:
        path = self.pivots.paths[candidate].numpy()
        return path[path != NO_HIT]

    def tokens(self, candidate: int) -> slice:
        return slice(*self.found.starts[candidate : candidate + 2].tolist())

    def _how_instructive(self, candidate: int) -> tuple:
        """A central track that comes out right, whose roads catch another's hit and add some of its own."""
        path = self.path_hits(candidate)
        hits = self.found.point[self.tokens(candidate)].numpy()
        own = self.particle[hits[hits != NO_HIT]] == self.particle[path[1]]
        is_central = self.layers.barrel[self.layer[path]].all() and abs(self.z[path[-1]]) < self.r[path[-1]]
        is_member = self.found.member[self.tokens(candidate)].numpy()[hits != NO_HIT] > 0.3
        is_right = len(path) >= 6 and (is_member == own).all()
        return (
            bool(is_central and is_right),
            not own.all(),
            own.sum() > len(path),
            (hits == NO_HIT).any(),
            own.sum(),
        )

    def is_true(self, hits: np.ndarray) -> np.ndarray:
        """(m,) whether the hits (k, m) of each candidate are one particle's."""
        particle = self.particle[hits]
        return (particle == particle[0]).all(0) & (particle[0] > 0)


class Slice(NamedTuple):
    """The hits around the example track, as seen along the beam and turned so that the track goes to the right."""

    stages: Stages
    xy: np.ndarray
    inside: np.ndarray

    @classmethod
    def of(cls, stages: Stages) -> "Slice":
        r, z, path = stages.r, stages.z, stages.path
        phi = np.angle(np.exp(1j * (stages.phi - stages.phi[path[-2]])))
        along_track = np.polyval(np.polyfit(r[path], z[path], 1), r)
        inside = (np.abs(phi) < WEDGE_RAD) & (np.abs(z - along_track) < WEDGE_Z_MM + WEDGE_SLOPE * r)
        inside &= stages.layers.barrel.numpy()[stages.layer] != 0
        return cls(stages, np.column_stack([r * np.cos(phi), r * np.sin(phi)]), inside)

    def panels(self, *titles: str) -> tuple[Figure, list[Axes]]:
        figure = Figure((5 * len(titles), 4.1), layout="constrained")
        panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for axes, title in zip(panels, titles, strict=True):
            axes.plot(*self.xy[self.inside].T, ".", color="black", markersize=2.5, zorder=3)
            axes.set(title=title, xlabel="mm", aspect="equal", xlim=(0, 1050))
        return figure, list(panels)

    def connect(self, axes: Axes, members: torch.Tensor) -> None:
        """Draw candidates (k, m) as lines, the true over the false."""
        hits = members.numpy()
        hits = hits[:, self.inside[hits].all(0)]
        true = self.stages.is_true(hits)
        for chosen, colour, name in ((~true, FALSE, "false"), (true, TRUE, "true")):
            lines = self.xy[hits[:, chosen].T]
            axes.add_collection(
                LineCollection(lines, color=colour, linewidth=0.7, label=f"{len(lines)} {name}")
            )
        axes.legend(loc="upper left")


def side_view(stages: Stages) -> tuple[Figure, Axes]:
    figure = Figure((10, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="z (mm)", ylabel="r (mm)")
    return figure, axes


def layers(stages: Stages) -> Figure:
    figure, axes = side_view(stages)
    axes.scatter(stages.z, stages.r, s=1.5, c=stages.layer % 10, cmap="tab10", linewidths=0)
    axes.set_title(
        f"{len(stages.r):,} hits, coloured by the {len(stages.layers.place)} layers that were learned"
    )
    return figure


def voxels(stages: Stages) -> Figure:
    """One hit's voxel, and those that it is linked to, drawn as the layer bins that they are made of."""
    layers = stages.layers
    layer, step = np.divmod(np.arange(len(stages.round.cells)), BINS_PER_LAYER)
    along = (
        layers.low[layer] + (layers.high - layers.low)[layer] * torch.tensor(step + 0.5) / BINS_PER_LAYER
    ).numpy()
    place = layers.place[layer].numpy()
    z, r = np.where(layers.barrel[layer] != 0, (along, place), (place, along))

    hit = stages.path[3]
    cells, links = stages.round.cells.numpy(), stages.round.links
    cell = cells[stages.table.tags[LAYER_BIN, hit]]
    linked = np.isin(cells, links.target[links.starts[cell] : links.starts[cell + 1]])
    partners = stages.pairs[1, stages.pairs[0] == hit].numpy()

    figure = Figure((11, 3.8), layout="constrained")
    side, front = figure.subplots(1, 2)
    side.plot(z, r, ",", color=FAINT)
    side.plot(z[linked], r[linked], "s", color=CHOSEN, markersize=2, label="the voxels linked to it")
    side.plot(z[cells == cell], r[cells == cell], "s", color=FALSE, markersize=4, label="the hit's voxel")
    side.set(xlabel="z (mm)", ylabel="r (mm)", xlim=stages.z[hit] + np.array([-450, 450]), ylim=(0, 560))
    side.set_title("From the side")
    side.legend(loc="upper left")

    near = np.isin(cells[stages.table.tags[LAYER_BIN]], cells[linked])
    xy = Slice.of(stages).xy
    front.plot(*xy[near].T, ".", color=CHOSEN, markersize=3, label="hits in the linked voxels")
    front.add_collection(
        LineCollection([xy[[hit, other]] for other in partners], color="black", linewidth=0.7)
    )
    front.plot(*xy[hit], "o", color=FALSE, label="the hit, and its pairs")
    front.set(title="Along the beam", xlabel="mm", aspect="equal")
    front.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def doublets(stages: Stages) -> Figure:
    view = Slice.of(stages)
    figure, (before, after) = view.panels("Pairs from the voxels", "Doublets, after the filter")
    view.connect(before, stages.pairs[:2])
    view.connect(after, stages.doublets.pairs[:2])
    return figure


def triplets(stages: Stages) -> Figure:
    view = Slice.of(stages)
    figure, (axes,) = view.panels("Triplets, after the gates and the filter")
    view.connect(axes, stages.triplets.members[:3])
    return figure


def pivots(stages: Stages) -> Figure:
    view = Slice.of(stages)
    figure, (axes,) = view.panels("Paths through the triplets")
    for candidate in range(len(stages.pivots.paths)):
        path = stages.path_hits(candidate)
        axes.plot(*view.xy[path[view.inside[path]]].T, color=FAINT, linewidth=1)
    axes.plot(*view.xy[stages.path].T, "o-", color=CHOSEN, markersize=5, label="one path's pivots")
    axes.legend(loc="upper left")
    return figure


def roads(stages: Stages) -> Figure:
    """The example's micro-graph: each crossing's road in the azimuthal residual u, and what the scorer says."""
    tokens = stages.tokens(stages.example)
    crossing, hit = stages.graphs.tokens[[CROSSING, HIT], tokens]
    crossings = stages.graphs.crossings
    pairs = torch.stack([crossing, hit.clamp(min=0)])
    u_mm = residual_table(stages.table.hits, pairs, crossings, stages.layers)[:, 0].numpy()
    shift, gain = stages.graphs.roads[crossing][:, [U_SHIFT, U_GAIN]].numpy().T
    mm_per_pull = 1 / rough_exp.py_func(gain)
    r_mm = CrossingState(*crossings.state[:, crossing]).r.numpy()
    column = (crossing - crossing[0]).numpy()
    is_hit = (hit != NO_HIT).numpy()
    is_pivot = is_hit & (hit == crossings.ids[PIVOT, crossing]).numpy()
    is_own = is_hit & (stages.particle[hit] == stages.particle[stages.path[1]])
    x = column + 0.16 * (np.arange(len(hit)) - np.searchsorted(column, column)) - 0.08

    figure = Figure((10, 5.4), layout="constrained")
    road, member = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    half_mm = stages.round.settings.road_width * mm_per_pull
    road.bar(column, 2 * half_mm, 0.7, shift * mm_per_pull - half_mm, color="#DDE8F0", label="road")
    road.axhline(0, color=FAINT, linewidth=1)
    road.set(ylabel="Distance from the helix (mm)", ylim=np.array([-2, 2]) * half_mm.max())
    road.set_yscale("symlog", linthresh=0.1)
    road.yaxis.set_major_formatter("{x:g}")
    for chosen, marker, colour, name in (
        (is_pivot, "o", CHOSEN, "pivot"),
        (is_own & ~is_pivot, "s", TRUE, "another hit of the particle"),
        (is_hit & ~is_own & ~is_pivot, "X", FALSE, "not its hit"),
    ):
        road.plot(x[chosen], u_mm[chosen], marker, color=colour, label=name)
        member.plot(x[chosen], stages.found.member[tokens][chosen], marker, color=colour)
    for hole in column[~is_hit]:
        road.text(hole, 0, "hole", ha="center", va="bottom")
    road.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    member.set(ylabel="Membership", ylim=(-0.1, 1.1), xlabel="Radius of the crossing (mm)")
    first = np.unique(column, return_index=True)[1]
    member.set_xticks(column[first], [f"{radius:.0f}" for radius in r_mm[first]])
    return figure


def rounds(stages: Stages) -> Figure:
    view = Slice.of(stages)
    table, scored = stages.round(stages.table)
    left = unsettled(table, scored, stages.tracker.card.settings.assignment)
    is_left = np.isin(stages.table.tags[POINT], left.tags[POINT])
    label = stages.of_hits(stages.tracker.find(stages.xyz))

    figure, (first, last) = view.panels(
        f"{left.size:,} of {table.size:,} hits go on to round 2", "The tracks, after assignment"
    )
    first.plot(*view.xy[view.inside & is_left].T, "o", color=FALSE, markersize=4, label="still to search")
    for track in np.unique(label[view.inside & (label >= 0)]):
        hits = np.flatnonzero(view.inside & (label == track))
        hits = hits[stages.r[hits].argsort()]
        is_late = is_left[hits].mean() > 0.5
        last.plot(*view.xy[hits].T, color=FALSE if is_late else CHOSEN, linewidth=1)
    last.plot([], color=CHOSEN, label="settled in round 1")
    last.plot([], color=FALSE, label="settled later")
    for axes in (first, last):
        axes.legend(loc="upper left")
    return figure


def fit(stages: Stages) -> Figure:
    """Each track against the particle that left its middle hit."""
    label = stages.tracker.find(stages.xyz)
    tracks = stages.tracker.fit(stages.xyz, label)
    true_pt = np.hypot(stages.event["px"], stages.event["py"])
    true_pt = np.array([np.median(true_pt[label == track]) for track in tracks["track_id"]])
    chosen = (tracks["probability"] > 0.9) & (true_pt > 0)
    error = 100 * (tracks["pt"][chosen] / true_pt[chosen] - 1)

    figure = Figure((10, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(tracks["eta"][chosen], error, ".", color=CHOSEN, markersize=3)
    axes.set(xlabel="η", ylabel="Fitted pT less true pT (%)", xlim=(-4.2, 4.2), ylim=(-20, 20))
    return figure


def figures() -> Iterator[tuple[str, Figure]]:
    with torch.no_grad():
        stages = Stages()
        for draw in (layers, voxels, doublets, triplets, pivots, roads, rounds, fit):
            yield f"stage-{draw.__name__}.png", draw(stages)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, figure in figures():
        figure.savefig(folder / name, dpi=90, bbox_inches="tight")
