import shutil

import awkward as ak
import numpy as np
import pytest
from release.questions import STORED
from toy_jets import demo_jets, written

from gyrotrack import GyrotrackError, Tagger
from gyrotrack.core.progress import Progress
from gyrotrack.jets import TaggerSettings, scan_geometries
from gyrotrack.jets.networks.models import build_network
from gyrotrack.jets.scan import trials
from gyrotrack.jets.scan.candidates import better_half, candidates, count_parameters, expand, halvings
from gyrotrack.jets.scan.folders import TABLES, StoredScan, read_rows, write_rows
from gyrotrack.jets.settings import TaggerSchedule
from gyrotrack.jets.training import seeds as seeds_module

SETTINGS = TaggerSettings(seeds=3, schedule=TaggerSchedule(steps=10, batch=64))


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
    with pytest.raises(GyrotrackError, match="HxSxR needs a dimension"):
        expand(["H", "HxSxR"], [2])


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
        chosen = min(own, key=lambda seed: seed["validation_loss"])
        assert (row["chosen_seed"], row["accuracy"]) == pytest.approx(
            (chosen["seed"], chosen["test_accuracy"]), abs=1e-5
        )
        assert row["median"] == pytest.approx(np.median([seed["test_accuracy"] for seed in own]), abs=1e-5)
        assert Tagger.load(tmp_path / "scan" / row["model"]).classes == ["QCD", row["signal"]]

    assert scan(file, tmp_path / "shards", shard="1/2") == []
    assert scan(file, tmp_path / "shards", shard="0/2") == summary
    for table in TABLES:
        assert (tmp_path / "shards" / table).read_text() == (tmp_path / "scan" / table).read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jets.parquet", "scan", "shards"]


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*") if file.is_file()}


def test_overwrite_replaces_only_what_a_scan_wrote_even_in_format_1(tmp_path):
    file = written(demo_jets(), tmp_path / "jets.parquet")
    output = shutil.copytree(STORED / "results/scan", tmp_path / "scan")
    Tagger.load("top").save(output / "models/my-best")
    (output / "models/Tbqq-H2/notes.txt").write_text("mine")
    with pytest.raises(GyrotrackError, match="already exists"):
        scan(file, output)
    for geometry in ("R3", "R4"):
        scan_geometries(file, output, "Tbqq", geometry, settings=SETTINGS, workers=1, overwrite=True)
    others = {name for name in files_in(output / "models") if not name.startswith("Tbqq-R4/")}
    assert others == {"my-best/model.json", "my-best/weights.safetensors", "Tbqq-H2/notes.txt"}

    (output / "summary.csv").write_text("my own table")
    with pytest.raises(GyrotrackError, match=r"summary\.csv: is not as gyrotrack wrote it"):
        scan(file, output, overwrite=True)


def test_the_errors_of_a_format_1_scan_are_read_as_one_standard_error():
    row = StoredScan.read(STORED / "results/scan").summary[0]
    binomial = (row["accuracy"] * (1 - row["accuracy"]) / 32) ** 0.5
    assert row["accuracy_error"] == pytest.approx(binomial, rel=0.1)


def test_text_is_guarded_in_a_table_and_read_back_as_typed(tmp_path):
    rows = [{"signal": name, "auc": -1.5} for name in ("=1+1", "'=quoted", "'tis", "-", "a,b")]
    write_rows(tmp_path / "table.csv", rows)
    assert "\n'=1+1,-1.5" in (tmp_path / "table.csv").read_text()
    assert read_rows(tmp_path / "table.csv") == rows


def test_signals_keep_their_own_models_and_one_at_chance_is_called_so(tmp_path):
    jets = demo_jets()
    half = np.arange(len(jets)) % 2 == 0
    jets = ak.with_field(jets, jets.label_Tbqq, "label_τ")
    jets = ak.with_field(jets, jets.label_QCD & half, "label_μ")
    jets = ak.with_field(jets, jets.label_QCD & ~half, "label_QCD")
    settings = TaggerSettings(seeds=1, schedule=TaggerSchedule(steps=30, batch=64))
    file = written(jets, tmp_path / "jets.parquet")
    rows = scan_geometries(file, tmp_path / "scan", "τ,μ", "R4", settings=settings, workers=1)
    assert {row["signal"]: row["verdict"] for row in rows} == {"τ": "alone", "μ": "chance"}
    for row in rows:
        assert Tagger.load(tmp_path / "scan" / row["model"]).classes == ["QCD", row["signal"]]


def test_a_dead_seed_is_counted_and_changes_no_comparison(tmp_path, monkeypatch):
    def with_a_dead_seed(*arguments):
        network = build_network(*arguments)
        for weight in network.weights(3).values() if network.copies == 4 else ():
            weight.zero_()  # no gradient then reaches any layer but the last
        return network

    monkeypatch.setattr(seeds_module, "build_network", with_a_dead_seed)
    file = written(demo_jets(), tmp_path / "jets.parquet")
    found = {}
    for seeds in (3, 4):
        settings = TaggerSettings(seeds=seeds, schedule=TaggerSchedule(steps=40, batch=64))
        found[seeds] = scan_geometries(
            file, tmp_path / f"{seeds}", "Tbqq", "R4,R2xR2", None, settings, workers=1
        )
    for live, with_dead in zip(found[3], found[4], strict=True):
        assert with_dead["seeds_at_chance"] == live["seeds_at_chance"] + 1 and with_dead[
            "lowest"
        ] == pytest.approx(0.5)
        for name in ("mean", "gap", "margin", "verdict"):
            assert with_dead[name] == pytest.approx(live[name])


def test_halving_keeps_the_front_before_models_that_are_merely_accurate():
    assert better_half(accuracy=[0.90, 0.89, 0.88, 0.70], size=[500, 600, 700, 10]) == [0, 3]
    assert [halvings(n) for n in (1, 4, 5, 16, 17, 1000)] == [0, 0, 1, 2, 3, 3]


def test_a_budget_is_filled_and_never_passed():
    found = {
        each.architecture.name: count_parameters(each)
        for each in candidates(SETTINGS, ["H"], None, [None], 1000)
    }
    *usual, largest = found
    assert usual == ["H2", "H4", "H8", "H16"] and found[largest] <= 1000
    assert count_parameters(SETTINGS.on(f"H{int(largest[1:]) + 1}")) > 1000
    with pytest.raises(GyrotrackError, match=r"budget is 10, and the smallest model has \d+ parameters"):
        candidates(SETTINGS, ["H"], None, [None], 10)


def search(command, file, output, *options):
    grid = "--signal", "Tbqq", "--geometries", "H,S", "--dimensions", "1,2,3,32", "--jet-geometry", "H2"
    sizes = "--budget", 400, "--steps", 8, "--seeds", 2, "--device", "cpu"
    return command("jets", "scan", file, "-o", output, *grid, *sizes, *options)


def test_a_search_halves_its_models_and_shows_each_finalist_beside_its_flat_twin(command, tmp_path):
    file, output = written(demo_jets(), tmp_path / "jets.parquet"), tmp_path / "scan"
    assert "flat_accuracy" in search(command, file, output, "--workers", 1).out
    rounds, front = (
        read_rows(output / "rounds.csv"),
        {row["geometry"]: row for row in read_rows(output / "front.csv")},
    )
    first = [row for row in rounds if row["steps"] == 4]
    kept = {row["geometry"] for row in first if row["kept"]}
    assert len(first) == 6 and len(kept) == 3
    assert max(first, key=lambda row: row["validation_accuracy"])["geometry"] in kept
    assert set(front) == kept | {f"R{name[1]}-R2" for name in kept}
    for row in map(front.get, kept):
        twin = front[row["flat_geometry"]]
        assert row["parameters"] == twin["parameters"] + 2 <= 400 and row["latency_us"] > 0
        assert row["gap"] == pytest.approx(row["accuracy"] - twin["accuracy"], abs=1e-5)
    assert any(row["on_front"] for row in front.values())
    assert command("jets", "report", output, "-o", tmp_path / "report").status == 0
    assert (tmp_path / "report" / "front.png").exists()

    sharded = tmp_path / "sharded"
    outcomes = [search(command, file, sharded, "--workers", 1, "--shard", f"{i}/2") for i in (0, 1, 0)]
    assert "run all shards again" in outcomes[0].err and not outcomes[1].out and outcomes[2].out
    for table in (*TABLES, "rounds.csv"):
        assert (sharded / table).read_text() == (output / table).read_text()
    assert not list(tmp_path.glob("*.unfinished"))


def test_a_failed_model_is_named_and_the_others_are_kept(command, tmp_path, monkeypatch):
    file, real = written(demo_jets(), tmp_path / "jets.parquet"), trials.train_seeds
    arguments = (
        "jets",
        "scan",
        file,
        "-o",
        tmp_path / "scan",
        "--signal",
        "H4q",
        "--geometries",
        "H2,R2",
        "--steps",
        2,
    )
    with monkeypatch.context() as patch:
        patch.setattr(trials, "train_seeds", lambda *a: real(*a) if a[1].architecture.name == "R2" else 1 / 0)
        outcome = command(*arguments, "--workers", 1)
    assert outcome.status == 1 and "H2 for H4q: ZeroDivisionError" in outcome.err
    assert (
        "1 of 2 models are done" in command(*arguments, "--workers", 1).err and (tmp_path / "scan").exists()
    )


@pytest.mark.slow
def test_processes_and_a_cluster_give_the_same_tables(command, tmp_path):
    distributed = pytest.importorskip("distributed")
    file = written(demo_jets(), tmp_path / "jets.parquet")
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as cluster:
        assert (
            search(command, file, tmp_path / "cluster", "--scheduler", cluster.scheduler_address).status == 0
        )
    assert search(command, file, tmp_path / "processes", "--workers", 2).status == 0
    for table in TABLES:
        assert (tmp_path / "cluster" / table).read_text() == (tmp_path / "processes" / table).read_text()
