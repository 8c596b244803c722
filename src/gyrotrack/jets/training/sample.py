"""Labelled jets, read once and kept on disk as features, class by class and part by part.

Training then draws balanced batches from there, in bounded memory, however the classes were spread over files.
"""

from pathlib import Path

import msgspec
import numpy as np
import torch

from gyrotrack.jets.analysis.labelled import JetFacts
from gyrotrack.jets.analysis.truth import JetTruth
from gyrotrack.jets.features import PaddedJets, TaggerInputs
from gyrotrack.jets.ranges import FIGURES

VALIDATION = "validation"
TEST = "test"
TRAINING = "training"
PARTS = (VALIDATION, TEST, TRAINING)


class JetSample(msgspec.Struct, frozen=True):
    """`sizes[class][part]` jets lie in `folder`. `sources` are the names of the files that they came from."""

    folder: str
    inputs: TaggerInputs
    truth: JetTruth
    sizes: dict[str, dict[str, int]]
    sources: list[str]

    def append(self, name: str, part: str, jets: PaddedJets, facts: JetFacts) -> None:
        records = np.zeros(len(jets), self._features_type)
        records["features"][:, : jets.features.shape[1]] = jets.features.numpy()
        records["count"] = jets.counts.numpy()
        known = np.empty(len(jets), self._facts_type)
        for field in known.dtype.fields or ():
            known[field] = getattr(facts, field)
        for content, values in (("features", records), ("facts", known)):
            with self._file(name, part, content).open("ab") as stream:
                stream.write(values.tobytes())
        self.sizes[name][part] += len(jets)

    def read(self, name: str, part: str, start: int, stop: int) -> PaddedJets:
        """The features of a stretch of one class's jets."""
        kind = self._features_type
        file = self._file(name, part, "features")
        records = np.fromfile(file, kind, stop - start, offset=start * kind.itemsize)
        return PaddedJets(
            torch.from_numpy(records["features"]).contiguous(),
            torch.from_numpy(records["count"]).contiguous(),
        )

    def facts(self, name: str, part: str) -> JetFacts:
        """Of all jets of one class and part. They are mapped from the disk, and read only where they are used."""
        known = np.memmap(self._file(name, part, "facts"), self._facts_type, "r")
        return JetFacts(**{field: known[field] for field in known.dtype.fields or ()})

    @property
    def _features_type(self) -> np.dtype:
        shape = (self.inputs.particles, len(self.inputs.features))
        return np.dtype([("features", np.float32, shape), ("count", np.int32)])

    @property
    def _facts_type(self) -> np.dtype:
        return np.dtype(
            [
                ("fingerprint", np.uint64),
                ("pt_gev", np.float32),
                ("mass_gev", np.float32),
                ("figures", np.float32, (len(FIGURES),)),
                ("weight", np.float64),
                ("spectra", np.float64, (len(self.truth.reweight),)),
                ("targets", np.float64, (len(self.truth.targets),)),
            ]
        )

    def _file(self, name: str, part: str, content: str) -> Path:
        return Path(self.folder, f"{part}-{list(self.sizes).index(name)}-{content}.bin")
