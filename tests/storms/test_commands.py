import json
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from cellsight import storms
from cellsight.cli import app

LAB = Path(__file__).parents[2] / "training" / "storms-lab"
SCENARIO = """
seconds = 600
[network]
subscribers = 300
[[loops]]
does = "recreate"
subscribers = 4
start_s = 60
"""


def run(*arguments):
    done = CliRunner().invoke(app, ["storms", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "small.toml").write_text(SCENARIO)
    return tmp_path / "small.toml"


def test_what_simulate_writes_the_other_commands_read(scenario, tmp_path):
    table, labels, out = (tmp_path / name for name in ("rows.csv", "who.csv", "out.parquet"))
    run("simulate", scenario, "-o", table, "--labels", labels, "--seed", 5)
    expected = storms.simulate(scenario, seed=5)
    offenders = set(expected.filter(label="storm")["imsi"])

    run("records", table, "-o", out)
    assert pl.read_parquet(out).equals(expected)

    shown = run("detect", table, "-o", out).stdout
    assert set(pl.read_parquet(out)["imsi"].drop_nulls()) == offenders
    assert all(imsi in shown for imsi in offenders)

    run("features", table, "--method", "paper", "-o", out)
    assert set(pl.read_parquet(out).filter(label="storm")["subscriber"]) == offenders

    scores = json.loads(run("evaluate", table, "--labels", labels, "-o", "-").stdout)
    assert (scores["caught"], scores["offenders"], scores["accused"]) == (4, 4, 0)


def test_evaluate_says_what_is_simulated(scenario):
    lines = run("evaluate", "--scenario", scenario).stdout.splitlines()
    assert any("Simulated" in line and "small.toml" in line for line in lines)


def test_train_shows_its_held_out_scores_and_detect_takes_its_model(tmp_path):
    model = tmp_path / "own.model"
    done = run("train", LAB / "paper", LAB / "midstream", "--method", "paper", "-o", model)
    assert "30 of 30" in done.stderr
    shown = run("detect", LAB / "ciphered" / "procedures.parquet", "--model", model).stdout
    assert shown.count("session loop") >= 15


def test_train_says_when_it_only_calibrates(tmp_path):
    done = run("train", LAB / "quiet", "-o", tmp_path / "own.model")
    assert "counts as normal traffic" in done.stderr


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("detect", None, "input"),
        ("records", b"", "empty"),
        ("train", b"name,age\nAda,36\n", "imsi"),
        ("simulate", b"\x89PNG", "is not TOML"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(cellsight, tmp_path, command, content, cause):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    done = cellsight("storms", command, tmp_path / "input", "-o", tmp_path / "out.csv")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert str(tmp_path / "input") in line
    assert cause in line
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize("arguments", [["evaluate"], ["simulate", "day", "-o-", "--seed", "-1"]])
def test_bad_usage_is_status_2(arguments):
    assert CliRunner().invoke(app, ["storms", *arguments]).exit_code == 2
