"""The sections of the tracks' report. Each shows what its inputs allow, and says what it leaves out."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from gyrotrack.hypertrack.score import summarise
from gyrotrack.reports.page import SLIDE_DPI, Page
from gyrotrack.reports.tracks import event_display, plots
from gyrotrack.tracking.evaluation.counts import TrackCounts, TruthCounts
from gyrotrack.tracking.evaluation.histograms import Histogram
from gyrotrack.tracking.evaluation.kinematics import JET_PT_GEV, JET_RADIUS
from gyrotrack.tracking.evaluation.peaks import KNOWN_MASS_GEV, MAX_MASS_ERROR_GEV, MassPeaks
from gyrotrack.tracking.evaluation.rules import ALL, ScoringRules
from gyrotrack.tracking.evaluation.shown import ShownEvent
from gyrotrack.tracking.evaluation.survey import LabelledSample, Survey

Gallery = Iterator[tuple[str, Figure | None]]
SYMBOLS = {"pt": "$p_T$", "p": "$p$", "d0": "$d_0$", "z0": "$z_0$", "phi": "φ", "theta": "θ", "qop": "$q/p$"}
SYMBOLS |= {name: f"${name}$" for name in "xyz"} | {f"t{name}": f"$t_{name}$" for name in "xyz"}
# Of each error, with the factor to it.
UNITS = {
    **dict.fromkeys(("pt", "p"), ("%", 100)),
    **dict.fromkeys(("d0", "z0", "x", "y", "z"), ("µm", 1000)),
    **dict.fromkeys(("phi", "theta", "tx", "ty", "tz"), ("mrad", 1000)),
}
STEEP_SPECTRA = ("pt", "p", "d0", "probability")  # these get a logarithmic scale


def add_summary(page: Page, survey: Survey, about: str) -> None:
    page.section("Summary", about)
    tracks = survey.tracks
    totals = {
        "events": f"{len(tracks.tracks):,}",
        "hits": f"{tracks.hits:,}",
        "tracks": f"{sum(tracks.tracks):,}",
        "hits on tracks": f"{tracks.hits_on_tracks / tracks.hits:.1%}",
    }
    page.table([totals])
    if survey.samples:
        page.table([_summary_row(sample) for sample in survey.samples])


def _summary_row(sample: LabelledSample) -> dict[str, str | None]:
    figures = summarise(sample.counts.tallies)
    complete = sample.counts.complete
    rates = ("efficiency", "fake_rate", "duplicate_rate") if complete else ("efficiency",)
    return {
        "truth": "all hits" if complete else f"{sample.labelled_hits / sample.hits:.1%} of hits",
        "events": f"{figures['events']:,}",
        "TrackML score": f"{figures['score']:.4f}" if figures["particles"] else None,
        "particles with weight": f"{figures['particles']:,}",
        **{name: f"{figures[name]:.2%}" if figures["particles"] else None for name in rates},
    }


def add_detector(page: Page, conclusions: Sequence[str]) -> None:
    if conclusions:
        page.section("Detector", "What the model concluded from its training events.")
        page.parts.append(f"<ul>{''.join(f'<li>{escape(str(line))}</li>' for line in conclusions)}</ul>")


def add_display(page: Page, event: ShownEvent) -> None:
    page.section(
        "Event display",
        f"{event.source}. Drag to turn, scroll to zoom, and point at a track for its id. "
        "Click an entry of the legend to show or hide it, or double-click to see it alone.",
    )
    lines = event_display.track_lines(event)
    page.parts.append(event_display.interactive(event, lines))
    page.plot("event", event_display.projections(event, lines), SLIDE_DPI)


def add_tracks(page: Page, tracks: TrackCounts) -> None:
    page.section("Tracks", "All tracks that were found, real or not. These plots use no truth.")
    page.gallery(_spectra(tracks.histograms(), _events(len(tracks.tracks))))


def add_peaks(page: Page, peaks: MassPeaks) -> None:
    if histograms := peaks.histograms():
        page.section(
            "K⁰s and Λ",
            "The masses of two-track vertices whose momentum points back to the beam, where their error is under "
            f"{1000 * MAX_MASS_ERROR_GEV:g} MeV. A peak that is off its line shows a wrong field. These use no truth.",
        )
        note = _events(peaks.events)
        page.gallery(
            (name, plots.peak(each, KNOWN_MASS_GEV[each.bins.column], note))
            for name, each in histograms.items()
        )


def _spectra(histograms: dict[str, Histogram], note: str) -> Gallery:
    yield "tracks-per-event", plots.per_event(histograms.pop("tracks-per-event"), note)
    for name, histogram in histograms.items():
        yield name, plots.spectrum(histogram, "tracks", note, histogram.bins.column in STEEP_SPECTRA)


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


class TruthSections:
    """The sections that need truth. With partial labels, their headings, plots and files all say so."""

    def __init__(self, page: Page, sample: LabelledSample) -> None:
        self.page = page
        self.sample = sample
        self.counts: TruthCounts = sample.counts
        self.histograms = sample.histograms()
        self.note = self._note(len(self.counts.tallies))

    def add(self) -> None:
        self._add_score()
        self._add_efficiency()
        if self.counts.complete:
            self._add_fakes()
        if self._named("pull"):
            self._add_resolutions()

    def _note(self, events: int) -> str:
        return _events(events) + ("" if self.counts.complete else ", labelled hits only")

    def _named(self, kind: str) -> dict[str, Histogram]:
        return {name: each for name, each in self.histograms.items() if name.startswith(f"{kind}-")}

    def _section(self, heading: str, text: str) -> None:
        self.page.section(heading if self.counts.complete else f"{heading}, on partial labels", text)

    def _plots(self, figures: Mapping[str, Figure | None]) -> None:
        self.page.gallery((self.sample.prefix + name, figure) for name, figure in figures.items())

    def _add_score(self) -> None:
        text = (
            "The TrackML score is the weight of the hits that a track and a particle share, "
            "where each has over half of the other's hits."
        )
        if not self.counts.complete:
            text += (
                " Only labelled hits count here, in tracks and particles alike, so the figures describe the labelled "
                "particles and no others. Fake rates, calibration and true multiplicities need every hit's label, "
                "and are left out."
            )
        self._section("Score", text)
        figures = {}
        if "score" in self.histograms:
            figures["score"] = plots.per_event(self.histograms["score"], self.note)
        if self.counts.complete:
            per_event = (self.counts.particles_per_event, self.counts.tracks_per_event)
            figures["track-multiplicity"] = plots.multiplicity(*per_event, self.note)
        if sizes := self.histograms.get("hit-multiplicity"):
            figures["hit-multiplicity"] = plots.spectrum(sizes, "tracks or particles", self.note)
        self._plots(figures)

    def _add_efficiency(self) -> None:
        text = (
            f"{_rules_in_words(self.counts.rules)} Unlike the summary, this counts particles with no weight, such as "
            f"secondaries. Errors are 68% intervals, and bins with under {plots.MIN_ENTRIES} particles are left out. "
        )
        if "efficiency-jet-core" in self.histograms:
            text += f"Jets are cones of ΔR = {JET_RADIUS} with over {JET_PT_GEV:g} GeV of charged pT."
        if self._named("efficiency").keys() <= {"efficiency-hits"}:
            text += "The data does not give the particles' momenta and vertices, which the other plots need."
        self._section("Efficiency", text)
        figures = self.counts.figures()
        cuts = self.counts.rules.categories
        self.page.table(
            [
                {"category": name, "particles": f"{own['particles']:,}"}
                | {rate: _percent(own, rate) for rate in ("efficiency", "clone_rate", "hit_efficiency")}
                | ({"cut": cuts.get(name)} if cuts else {})
                for name, own in {ALL: figures, **figures["categories"]}.items()
            ]
        )
        self._plots(
            {name: plots.efficiency(each, self.note) for name, each in self._named("efficiency").items()}
        )

    def _add_fakes(self) -> None:
        figures = self.counts.figures()
        self._section(
            "Fakes",
            f"A fake, or ghost, is a track in which no particle has over {self.counts.rules.purity or 0.5:.0%} of the "
            "hits. Here directions and momenta are the fitted ones."
            + (
                " The probability is that of a particle with over half of the hits, and is calibrated for the "
                "tracks that the fitting model itself finds."
            )
            * ("calibration" in self.histograms),
        )
        self.page.table([{"tracks": f"{figures['tracks']:,}", "fake rate": _percent(figures, "ghost_rate")}])
        rates = {name: plots.fake_rate(each, self.note) for name, each in self._named("fakes").items()}
        if calibration := self.histograms.get("calibration"):
            rates["calibration"] = plots.calibration(calibration, self.note)
        self._plots(rates)

    def _add_resolutions(self) -> None:
        residuals = self.sample.residuals
        note = self._note(len(residuals.events))
        right = residuals.right_charge()
        self._section(
            "Resolutions",
            f"{residuals.tracks:,} matched tracks of particles that start at the beam or the target. "
            + ("" if right is None else f"The charge is right for {right:.2%}. ")
            + "A resolution, or a core width, is half of the central interval that holds 68.3% of the tracks.",
        )
        figures = {}
        for name, histogram in self._named("resolution").items():
            symbol, (unit, factor) = SYMBOLS[name.split("-")[1]], UNITS[name.split("-")[1]]
            label = f"σ({symbol}) / {symbol} [%]" if unit == "%" else f"σ({symbol}) [{unit}]"
            figures[name] = plots.resolution(histogram, label, factor, note)
        self._plots(figures)

        self._section("Biases", "A bias is the median of the fitted value minus the true one.")
        figures = {}
        for name, histogram in self._named("bias").items():
            symbol, (unit, factor) = SYMBOLS[name.split("-")[1]], UNITS[name.split("-")[1]]
            figures[name] = plots.bias(histogram, f"bias of {symbol} [{unit}]", factor, note)
        self._plots(figures)

        self._section(
            "Pulls", "A pull is the fitted value minus the true one, over its error. Its width should be 1."
        )
        figures = {}
        for name, histogram in self._named("pull").items():
            parameter = name.split("-")[1]
            figures[name] = plots.pull(
                histogram, SYMBOLS[parameter], *residuals.pull_figures(parameter), note
            )
        for name, histogram in self._named("width").items():
            figures[name] = plots.pull_widths(histogram, SYMBOLS, note)
        self._plots(figures)


def _rules_in_words(rules: ScoringRules) -> str:
    text = f"The share of the particles with {rules.min_hits} or more labelled hits"
    if rules.select:
        text += f" and {rules.select}"
    text += " that a track matches"
    if rules.purity is not None:
        text += f", by having over {rules.purity:.0%} of its hits from that particle"
    if rules.min_track_hits > 1:
        text += f". Tracks with under {rules.min_track_hits} labelled hits are left out"
    return f"{text}."


def _percent(figures: Mapping[str, Any], name: str) -> str | None:
    return None if figures[name] is None else f"{100 * figures[name]:.2f} ± {figures[f'{name}_error']:.2%}"
