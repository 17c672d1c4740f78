import json
import re
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

from cellsight import InputError, demo, slices
from cellsight.cli import app
from cellsight.slices import fitting, paper, windows


@pytest.fixture(autouse=True)
def fewer_trees(monkeypatch):
    settings = fitting.SETTINGS["paper"] | {"num_iterations": 20, "learning_rate": 0.25}
    monkeypatch.setitem(fitting.SETTINGS, "paper", settings)


def run(*arguments):
    done = CliRunner().invoke(app, ["slices", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_records_and_verdicts_line_up(tmp_path, lab_records):
    run("records", demo.LOG, "-o", tmp_path / "records.csv")
    screen = run("classify", tmp_path / "records.csv", "-o", tmp_path / "verdicts.parquet")
    verdicts = pl.read_parquet(tmp_path / "verdicts.parquet")
    assert verdicts.equals(slices.classify(demo.LOG))
    naming = "time", "ue", "cell", "channel", "direction"
    assert verdicts[naming].equals(lab_records[naming])
    assert any("0x4603" in line and "URLLC" in line for line in screen.splitlines())


def test_each_input_keeps_its_own_ues(runs):
    together = slices.classify(*runs[:2])
    for path in runs[:2]:
        assert together.filter(source=str(path)).drop("source").equals(slices.classify(path))


@pytest.mark.parametrize(
    ("method", "names"), [("default", windows.FEATURES), ("paper", paper.ENGINEERED)]
)
def test_features_give_a_row_for_each_record(tmp_path, runs, method, names):
    run("features", runs[0], "--method", method, "-o", tmp_path / "features.parquet")
    features = pl.read_parquet(tmp_path / "features.parquet")
    assert features.equals(slices.features(runs[0], method=method))
    assert features["label"].equals(pl.read_parquet(runs[0])["label"])
    assert tuple(features.columns[-len(names) :]) == names


@pytest.mark.parametrize("method", ["default", "paper"])
def test_features_take_labels(tmp_path, method):
    (tmp_path / "who.csv").write_text("ue,label\n0x4602,eMBB\n")
    rows = slices.features(demo.LOG, method=method, labels=tmp_path / "who.csv")
    assert set(rows.drop_nulls("label")["ue", "label"].rows()) == {("0x4602", "eMBB")}


def test_features_are_null_for_idle_records_alone():
    is_idle = slices.classify(demo.LOG)["slice"] == "idle"
    assert is_idle[0]
    assert slices.features(demo.LOG)["quiet_ms"].is_null().equals(is_idle)


@pytest.mark.parametrize(("method", "floor"), [("default", 0.95), ("paper", 0.65)])
def test_a_trained_model_judges_a_run_that_it_has_not_seen(tmp_path, runs, method, floor):
    model, scores = tmp_path / "my.model", tmp_path / "scores.json"
    screen = run("train", *runs[:2], "--method", method, "--simulated-runs", 0, "-o", model)
    assert "whole recordings held out, in 2 folds" in screen
    run("evaluate", runs[2], "--model", model, "-o", scores)
    found = json.loads(scores.read_text())
    assert found == slices.evaluate(runs[2], model=model)
    assert found["balanced_accuracy"] > floor
    assert found["simulated"] == [str(runs[2])]


def test_evaluate_never_trains_on_the_run_that_it_scores(tmp_path, runs):
    swapped = pl.col("label").cast(pl.String).replace({"URLLC": "eMBB", "eMBB": "URLLC"})
    pl.read_parquet(runs[1]).with_columns(swapped).write_parquet(tmp_path / "swapped.parquet")
    scores = slices.evaluate(runs[0], tmp_path / "swapped.parquet", simulated_runs=0)
    assert scores["balanced_accuracy"] < 0.25


def test_a_class_that_no_other_recording_can_teach_is_named(tmp_path, runs, caplog):
    relabelled = pl.col("label").cast(pl.String).replace({"URLLC": "mMTC"})
    pl.read_parquet(runs[1]).with_columns(relabelled).write_parquet(tmp_path / "other.parquet")
    slices.evaluate(runs[0], tmp_path / "other.parquet", simulated_runs=0)
    assert re.findall(r"(\w+) is in only one", caplog.text) == ["URLLC", "mMTC"]


def test_a_folder_with_labels_is_a_recording(tmp_path):
    shutil.copy(demo.LOG, tmp_path)
    (tmp_path / "labels.csv").write_text("rnti,slice\n0x4602,eMBB\n0x4603,mMTC\n")
    classes = slices.evaluate(tmp_path)["classes"]
    assert classes["eMBB"]["recall"] > 0.95
    assert classes["mMTC"]["recall"] < 0.05


def test_the_study_reports_both_protocols_and_that_it_is_simulated(tmp_path, runs):
    run("study", *runs, "-o", tmp_path)
    study = json.loads((tmp_path / "study.json").read_text())
    assert sum(map(sum, study["held_out"]["engineered_5ms"]["confusion"])) == study["rows"]
    shuffled = study["paper_split"]
    assert shuffled["engineered_5ms"]["rows"] == pytest.approx(0.3 * study["rows"], abs=1)
    assert shuffled["engineered_5ms"]["accuracy"] > shuffled["majority"]["accuracy"]
    assert {row["feature"] for row in study["importances"]} == set(paper.FEATURES)
    page = (tmp_path / "study.html").read_text()
    assert "97.12%" in page
    assert "Simulated, and so no evidence" in page


def test_a_scenario_is_at_no_distance_from_its_own_run(tmp_path, scenario):
    run("simulate", scenario, "--seed", 5, "-o", tmp_path / "run.csv")
    distances = []
    for seed in 5, 6:
        run("compare", scenario, tmp_path / "run.csv", "--runs", 1, "--seed", seed, "-o", tmp_path)
        comparison = json.loads((tmp_path / "comparison.json").read_text())
        distances.append(max(row["distance"] for row in comparison["distributions"]))
    assert distances[0] == 0
    assert distances[1] > 0.1


@pytest.mark.parametrize("verb", ["records", "classify", "features", "train", "evaluate", "study"])
@pytest.mark.parametrize("content", [None, b"", b"name,age\nx,3\n", bytes(range(256))])
def test_bad_input_is_named(tmp_path, verb, content):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(InputError, match="input: "):
        getattr(slices, verb)(tmp_path / "input")


def test_training_needs_labels_of_two_classes(tmp_path, runs):
    with pytest.raises(InputError, match="no data record has a label"):
        slices.train(demo.LOG)
    pl.read_parquet(runs[0]).filter(label="eMBB").write_parquet(tmp_path / "one.parquet")
    with pytest.raises(InputError, match="only eMBB"):
        slices.train(tmp_path / "one.parquet", simulated_runs=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["classify", demo.CAPTURE], "cellsight storms"),
        (["classify", demo.LOG, "--model", demo.LOG], "model"),
        (["simulate", "paper-7"], "paper-6"),
    ],
)
def test_the_command_fails_in_one_line_and_writes_nothing(tmp_path, cellsight, arguments, cause):
    done = cellsight("slices", *arguments, "-o", tmp_path / "out.csv")
    assert done.returncode == 1
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not any(tmp_path.iterdir())
