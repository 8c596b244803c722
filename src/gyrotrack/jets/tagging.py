"""Files of jets to a table of scores."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gyrotrack.core.atomic import refuse_existing
from gyrotrack.core.errors import GyrotrackError
from gyrotrack.core.progress import SILENT, Progress
from gyrotrack.io.jetclass import BATCH_JETS
from gyrotrack.io.tables import check_table_name, table_writer
from gyrotrack.jets.scoring import SCORE
from gyrotrack.jets.tagger import Tagger

PT_MARGIN = 1.1  # a jet this far beyond the training range counts as outside it


def tag_files(
    tagger: Tagger, inputs: Any, output: str | Path, *, overwrite: bool = False, progress: Progress = SILENT
) -> dict[str, int]:
    """Write a row per jet, in input order: `file_index`, `entry` in that file, and a score per class."""
    output, sources = Path(output), tagger.open(inputs)
    check_table_name(output)
    if not overwrite:
        refuse_existing(output)
    if output.resolve() in {Path(source.name).resolve() for source in sources}:
        raise GyrotrackError(f"{output}: is also an input; choose another name")

    def batches() -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        for index, source in enumerate(sources):
            entry = 0
            for scores, pt in tagger.stream(source):
                yield index, entry, scores, pt
                entry += len(scores)

    names, (low, high) = [SCORE + name for name in tagger.classes], tagger.card.jet_pt_gev
    schema = pa.schema(
        [("file_index", pa.int32()), ("entry", pa.int64()), *((n, pa.float32()) for n in names)]
    )
    jets = unusable = outside = 0
    with table_writer(output, schema) as append:
        total = sum(-(-source.jets // BATCH_JETS) for source in sources)
        for index, entry, scores, pt in progress.track(batches(), "tagging", total):
            place = {
                "file_index": np.full(len(pt), index, np.int32),
                "entry": np.arange(entry, entry + len(pt)),
            }
            append(place | dict(zip(names, scores.T, strict=True)))
            scored = ~np.isnan(scores[:, 0])
            jets, unusable = jets + len(pt), unusable + int((~scored).sum())
            outside += int((scored & ((pt < low / PT_MARGIN) | (pt > high * PT_MARGIN))).sum())
    if unusable:
        advice = f"; {tagger.without_particle_id}" if tagger.card.inputs.identity else ""
        progress.say(f"{unusable} of {jets} jets have no usable particles, and get NaN scores{advice}")
    if outside:
        progress.say(
            f"{outside} of {jets} jets lie outside the {low:.0f} to {high:.0f} GeV in pT that the model knows"
        )
    return {
        "files": len(sources),
        "jets": jets,
        "jets_without_scores": unusable,
        "jets_outside_pt_range": outside,
    }
