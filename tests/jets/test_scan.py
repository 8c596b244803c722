import numpy as np
import pytest
from toy_jets import demo_jets, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.core.progress import Progress
from gyrotrack.jets import TaggerSettings, scan_geometries
from gyrotrack.jets.candidates import expand
from gyrotrack.jets.scan_tables import TABLES, read_rows

SETTINGS = TaggerSettings.choose(seeds=3, steps=10)


class Listener(Progress):
    def __init__(self, stop_after=None):
        self.stop_after, self.trained = stop_after, []

    def track(self, items, label, total=None):
        if label.startswith("training"):
            if len(self.trained) == self.stop_after:
                raise KeyboardInterrupt
            self.trained.append(label)
        return items


def scan(file, output, **options):
    options = {"workers": 1, "device": "cpu"} | options
    return scan_geometries(file, output, ["H4q", "Tbqq"], ["R", "H"], [2], SETTINGS, **options)


def test_families_share_out_each_dimension():
    assert expand(["H", "rxh", "R2xH6", "HxSxR"], [2, 5]) == [
        "H2",
        "H5",
        "R1xH1",
        "R3xH2",
        "R2xH6",
        "H2xS2xR1",
    ]
    with pytest.raises(GyrotrackError, match="not a geometry"):
        expand(["Q"], [2])


def test_a_scan_resumes_and_its_tables_agree_with_each_other(tmp_path):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    with pytest.raises(KeyboardInterrupt):
        scan(file, tmp_path / "scan", progress=Listener(stop_after=3))
    assert not (tmp_path / "scan").exists()
    summary = scan(file, tmp_path / "scan", progress=(listener := Listener()))
    assert listener.trained == ["training R2"]

    seeds = read_rows(tmp_path / "scan" / "seeds.csv")
    assert len(summary) == 4 and len(seeds) == 12
    for row in summary:
        own = [
            seed for seed in seeds if (seed["signal"], seed["geometry"]) == (row["signal"], row["geometry"])
        ]
        chosen = max(own, key=lambda seed: seed["validation_accuracy"])
        assert (row["chosen_seed"], row["accuracy"]) == pytest.approx(
            (chosen["seed"], chosen["test_accuracy"]), abs=1e-5
        )
        assert row["median"] == pytest.approx(np.median([seed["test_accuracy"] for seed in own]), abs=1e-5)
        assert Tagger.load(tmp_path / "scan" / row["model"]).classes == ["QCD", row["signal"]]

    scan(file, tmp_path / "parallel", workers=2)
    for table in TABLES:
        assert (tmp_path / "parallel" / table).read_text() == (tmp_path / "scan" / table).read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jets.parquet", "parallel", "scan"]


def test_overwrite_replaces_nothing_but_a_scan(tmp_path):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    with pytest.raises(GyrotrackError, match="already exists"):
        scan(file, tmp_path)
    with pytest.raises(GyrotrackError, match="something other than a scan"):
        scan(file, tmp_path, overwrite=True)
