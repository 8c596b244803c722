"""Files of jets to a table of scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.discovery import check_output
from gyrotrack.io.jets import BATCH_JETS, JetSource
from gyrotrack.io.table.writers import Append, table_writer
from gyrotrack.jets.analysis.scoring import SCORE
from gyrotrack.jets.tagger import Tagger

PT_MARGIN = 1.1  # a jet this far beyond the training range counts as outside it
TOTALS = ("files", "jets", "jets_without_scores", "jets_outside_pt_range")


def tag_files(
    tagger: Tagger, inputs: Any, output: str | Path, *, overwrite: bool = False, progress: Progress = SILENT
) -> dict[str, int]:
    """Write a row per jet, in input order: `file_index`, `entry` in that file, and a score per class."""
    output, sources = Path(output), tagger.open(inputs)
    check_output(output, [file for source in sources if (file := Path(source.name)).is_file()], overwrite)
    with table_writer(output, score_schema(tagger)) as append:
        totals = append_scores(tagger, sources, append, progress)
    warn_of_odd_jets(tagger, totals, progress)
    return totals


def score_schema(tagger: Tagger) -> pa.Schema:
    scores = [(SCORE + name, pa.float32()) for name in tagger.classes]
    return pa.schema([("file_index", pa.int32()), ("entry", pa.int64()), *scores])


def append_scores(
    tagger: Tagger, sources: Sequence[JetSource], append: Append, progress: Progress
) -> dict[str, int]:
    def batches() -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        for index, source in enumerate(sources):
            entry = 0
            for scores, pt in tagger.stream(source):
                yield index, entry, scores, pt
                entry += len(scores)

    names, (low, high) = score_schema(tagger).names[2:], tagger.card.jet_pt_gev
    jets = unusable = outside = 0
    total = sum(-(-source.jets // BATCH_JETS) for source in sources)
    for index, entry, scores, pt in progress.track(batches(), "tagging", total):
        place = {"file_index": np.full(len(pt), index, np.int32), "entry": np.arange(entry, entry + len(pt))}
        append(place | dict(zip(names, scores.T, strict=True)))
        scored = ~np.isnan(scores[:, 0])
        jets, unusable = jets + len(pt), unusable + int((~scored).sum())
        outside += int((scored & ((pt < low / PT_MARGIN) | (pt > high * PT_MARGIN))).sum())
    return dict(zip(TOTALS, (len(sources), jets, unusable, outside), strict=True))


def warn_of_odd_jets(tagger: Tagger, totals: Mapping[str, int], progress: Progress) -> None:
    (_, jets, unusable, outside), (low, high) = (totals[name] for name in TOTALS), tagger.card.jet_pt_gev
    if unusable:
        advice = f"; {tagger.without_particle_id}" if tagger.card.inputs.identity else ""
        progress.say(f"{unusable} of {jets} jets have no usable particles, and get NaN scores{advice}")
    if outside:
        progress.say(
            f"{outside} of {jets} jets lie outside the {low:.0f} to {high:.0f} GeV in pT that the model knows"
        )
