"""The sections of the tracks' report. Each shows what its inputs allow, and says what it leaves out."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from gyrotrack.hypertrack.score import summarise
from gyrotrack.io.hits import MIN_WEIGHTED_HITS
from gyrotrack.io.table.reading import Columns
from gyrotrack.reports.page import SLIDE_DPI, Page
from gyrotrack.reports.tracks import event_display, plots
from gyrotrack.reports.tracks.counts import ETA, HARD_GEV, HITS, PROMPT_MM, PT, Found, Judged
from gyrotrack.reports.tracks.inputs import Event
from gyrotrack.tracking.matching import JET_PT_GEV, JET_RADIUS

Gallery = Iterator[tuple[str, Figure | None]]
SYMBOLS = {"d0": "$d_0$", "z0": "$z_0$", "phi": "φ", "theta": "θ", "qop": "$q/p$"}
# Each resolution's label, and the factor to its unit.
RESOLUTIONS = {
    "pt": ("σ($p_T$) / $p_T$ [%]", 100),
    "d0": ("σ($d_0$) [µm]", 1000),
    "z0": ("σ($z_0$) [µm]", 1000),
    "phi": ("σ(φ) [mrad]", 1000),
    "theta": ("σ(θ) [mrad]", 1000),
}
ABS_ETA = ETA._replace(column="abs_eta", label="|η|", edges=np.linspace(0, 4, 17))


def _events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"


def _note(judged: Judged, events: int = 0) -> str:
    return _events(events or len(judged.tallies)) + ("" if judged.complete else ", labelled hits only")


def add_summary(page: Page, found: Found, samples: list[Judged], about: str) -> None:
    page.section("Summary", about)
    page.table(
        [
            {
                "events": f"{len(found.hits):,}",
                "hits": f"{sum(found.hits):,}",
                "tracks": f"{sum(found.tracks):,}",
                "hits on tracks": f"{sum(found.used) / max(sum(found.hits), 1):.1%}",
            }
        ]
    )
    rows = []
    for judged in samples:
        figures = summarise(judged.tallies)
        rates = ("efficiency", "fake_rate", "duplicate_rate") if judged.complete else ("efficiency",)
        rows.append(
            {
                "truth": "all hits" if judged.complete else f"{judged.labelled / judged.hits:.1%} of hits",
                "events": f"{len(judged.tallies):,}",
                "TrackML score": f"{figures['score']:.4f}" if figures["particles"] else None,
                "particles with weight": f"{figures['particles']:,}",
            }
            | {name: f"{figures[name]:.2%}" if figures["particles"] else None for name in rates}
        )
    if rows:
        page.table(rows)


def add_display(page: Page, event: Event) -> None:
    page.section(
        "Event display",
        f"{event.source}. Drag to turn, scroll to zoom, and point at a track for its id. "
        "Click an entry of the legend to show or hide it, or double-click to see it alone.",
    )
    lines = event_display.track_lines(event)
    page.parts.append(event_display.interactive(event, lines))
    page.plot("event", event_display.projections(event, lines), SLIDE_DPI)


def add_found(page: Page, found: Found) -> None:
    page.section("Tracks", "All tracks that were found, real or not. These plots use no truth.")
    page.gallery(_spectra(found))


def _spectra(found: Found) -> Gallery:
    note = _events(len(found.hits))
    yield "tracks per event", plots.per_event("tracks in the event", found.tracks, note, 10)
    for name, share in found.spectra.items():
        if share.total.any():
            log = name in ("pt", "d0", "probability")
            yield f"tracks {name}", plots.spectrum(share.axis, {"": share.total}, "tracks", note, log)


def add_judged(page: Page, judged: Judged) -> None:
    """The sections that need truth. With partial labels, their headings, plots and files all say so."""
    suffix, prefix = ("", "") if judged.complete else (", on partial labels", "partial ")

    def section(heading: str, text: str, gallery: Gallery) -> None:
        page.section(heading + suffix, text)
        page.gallery((prefix + name, figure) for name, figure in gallery)

    text = (
        "A track matches a particle when each has over half of the other's hits. "
        "The score is the weight of the hits that they share."
    )
    if not judged.complete:
        text += (
            " Only labelled hits count here, in tracks and particles alike, so the figures describe the labelled "
            "particles and no others. Fake rates, calibration and true multiplicities need every hit's label, "
            "and are left out."
        )
    section("Score", text, _scores(judged))
    text = (
        f"The share of particles with {MIN_WEIGHTED_HITS} or more{'' if judged.complete else ' labelled'} hits that "
        "a track matches. Unlike the summary, it counts particles with no weight, such as secondaries. Bars are 68% "
        f"Wilson intervals, and bins with under {plots.MIN_ENTRIES} particles are left out. "
    )
    if judged.efficiency["eta"].total.any():
        text += f"Jets are cones of ΔR = {JET_RADIUS} with over {JET_PT_GEV:g} GeV of charged pT from one point in z."
    else:
        text += "The data does not give the particles' momenta and vertices, which the other plots need."
    section("Efficiency", text, _efficiencies(judged))
    if judged.complete:
        text = (
            "A fake is a track in which no particle has over half of the hits. Here η, φ and pT are the fitted ones. "
            "The probability is calibrated for the tracks that the fitting model itself finds."
        )
        section("Fakes", text, _fakes(judged))
    if sum(len(each["pt"]) for each in judged.residuals) >= plots.MIN_FOR_WIDTH:
        table = {
            name: np.concatenate([each[name] for each in judged.residuals]) for name in judged.residuals[0]
        }
        text = (
            f"{len(table['pt']):,} matched tracks of particles that start within {PROMPT_MM:g} mm of the beam. "
            f"The charge is right for {table['right_charge'].mean():.2%}. A resolution, or a core width, is half of "
            "the central interval that holds 68.3% of the tracks."
        )
        note = _note(judged, len(judged.residuals))
        section("Resolutions", text, _resolutions(table, note))
        text = (
            "A pull is the fitted value minus the true one, over the fit's own error. Its width should be 1."
        )
        section("Pulls", text, _pulls(table, note))


def _scores(judged: Judged) -> Gallery:
    note = _note(judged)
    if scores := [event.score for event in judged.tallies if event.particles]:
        yield "score", plots.per_event(f"TrackML score (mean {np.mean(scores):.4f})", scores, note, 0.01)
    if judged.complete:
        true = f"particles, ≥ {MIN_WEIGHTED_HITS} hits"
        tracks = [event.tracks for event in judged.tallies]
        yield "track multiplicity", plots.multiplicity(judged.particles, tracks, true, note)
        sizes = {true: judged.efficiency["hits"].total, "tracks": judged.fakes["hits"].total}
        yield "hit multiplicity", plots.spectrum(HITS, sizes, "tracks or particles", note)


def _efficiencies(judged: Judged) -> Gallery:
    for name, share in judged.efficiency.items():
        if share.total.max() >= plots.MIN_ENTRIES:
            series = {"all": share}
            if name not in ("pt", "p"):
                series[f"$p_T$ > {HARD_GEV:g} GeV"] = judged.hard_efficiency[name]
            figure = plots.rate(series, "efficiency", "particles", _note(judged), 100)
            if name == "hits" and not judged.complete:
                figure.axes[0].set_xlabel("labelled hits")
            yield f"efficiency {name}", figure


def _fakes(judged: Judged) -> Gallery:
    for name in ("hits", "eta", "phi", "pt"):
        if (share := judged.fakes[name]).total.max() >= plots.MIN_FOR_FAKES:
            yield (
                f"fakes {name}",
                plots.rate({"all": share}, "fake rate", "tracks", _note(judged), least=plots.MIN_FOR_FAKES),
            )
    if judged.predicted.total.max() >= plots.MIN_ENTRIES:
        yield "calibration", plots.calibration(judged.fakes["doubt"], judged.predicted, _note(judged))


def _resolutions(table: Columns, note: str) -> Gallery:
    eta, pt = np.abs(table["eta"]), table["pt"]
    by_eta = {"|η| < 1": eta < 1, "1 to 2.5": (eta >= 1) & (eta < 2.5), "over 2.5": eta >= 2.5}
    by_pt = {"$p_T$ < 1 GeV": pt < 1, "1 to 3 GeV": (pt >= 1) & (pt < 3), "over 3 GeV": pt >= 3}
    for along, axis, groups in (("pt", PT, by_eta), ("eta", ABS_ETA, by_pt)):
        for name, (label, factor) in RESOLUTIONS.items():
            errors = factor * table[f"error_{name}"]
            figure = plots.resolution(table | {"abs_eta": eta}, errors, axis, groups, label, note)
            yield f"resolution {name} by {along}", figure


def _pulls(table: Columns, note: str) -> Gallery:
    for name, symbol in SYMBOLS.items():
        yield f"pull {name}", plots.pull(table[f"pull_{name}"], symbol, note)
