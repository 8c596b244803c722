"""The shipped taggers on a few simulated jets that they were not trained on."""

from pathlib import Path

from gyrotrack.core.settings import PRESETS
from gyrotrack.jets.analysis.metrics import Figures
from gyrotrack.jets.analysis.scoring import score_files
from gyrotrack.jets.jobs import tag_files

# What taggers read of `jets simulate --classes QCD,H4q,Tbqq --jets 100 --seed 7`, with its labels.
DEMO_JETS = PRESETS / "jets" / "demo.parquet"
DEMO_MODELS = ("top", "h4q")


def tag_demo_jets(folder: Path) -> Figures:
    """Each tagger's accuracy and AUC. Its scores are left in `folder`."""
    figures: Figures = {}
    for name in DEMO_MODELS:
        result = folder / f"jets-{name}.csv"
        figures["jets"] = tag_files(name, DEMO_JETS, result)["jets"]
        scored = score_files(DEMO_JETS, result)
        figures |= {f"{name}_{figure}": scored[figure] for figure in ("accuracy", "auc")}
    return figures
