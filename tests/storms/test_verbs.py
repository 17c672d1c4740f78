"""Each verb from Python, on the lab's runs and on small simulated ones."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cellsight import InputError, storms
from cellsight.learning import Model
from cellsight.storms.habits import FEATURES
from cellsight.storms.models import MODELS

LAB = Path(__file__).parents[2] / "training" / "storms-lab"
START = 1_700_000_000


def xdr(path, **seconds):
    """Sessions of subscribers called `s1`, `s2`..., at these seconds."""
    rows = [
        (f"00101{name[1:]:0>10}", START + at) for name, times in seconds.items() for at in times
    ]
    pl.DataFrame(rows, ["imsi", "time"], orient="row").write_csv(path)
    return path


def test_records_merges_its_inputs_by_time(tmp_path):
    rows = storms.records(xdr(tmp_path / "a", s1=[0, 20]), xdr(tmp_path / "b", s2=[10]))
    assert rows["imsi"].str.tail(1).to_list() == ["1", "2", "1"]


def test_features_count_a_subscribers_own_past_and_nothing_else(tmp_path):
    alone = storms.features(xdr(tmp_path / "a", s1=range(0, 20, 4)))
    busier = storms.features(xdr(tmp_path / "b", s1=range(0, 90, 4), s2=range(90)))
    assert alone.equals(busier.filter(subscriber=alone["subscriber"][0]).head(len(alone)))
    last = alone.row(-1, named=True)
    assert [last[f"repeats_{span}s"] for span in (5, 15, 60)] == [2, 4, 5]
    assert (last["repeat_gap"], last["repeat_gaps"]) == (4, 4)
    # Four gaps of 4 s, each known to 40 ms, against aimless ones of a minute.
    share = 4.04 / 60
    assert last["repeat_rhythm"] == pytest.approx(3 * np.log(60 / 0.04))
    assert last["repeat_haste"] == pytest.approx(4 * (share - 1 - np.log(share)))
    assert set(FEATURES) < set(alone.columns)


@pytest.mark.parametrize("method", ["default", "paper"])
def test_features_take_labels(tmp_path, method):
    table = xdr(tmp_path / "x.csv", s1=range(20), s2=range(20))
    (tmp_path / "who.csv").write_text("imsi,label\n001010000000001,storm\n")
    rows = storms.features(table, method=method, labels=tmp_path / "who.csv")
    found = set(rows.select(pl.col("subscriber").str.tail(1), "label").rows())
    assert found == {("1", "storm"), ("2", "normal")}


@pytest.mark.parametrize("period", [0.3, 2, 7, 20])
def test_detect_accuses_a_loop_and_not_a_phone_that_attaches(tmp_path, period):
    attaches = [at + step for at in (0, 70, 200) for step in (0, 0.3, 0.5)]
    path = xdr(tmp_path / "a", s1=np.arange(25) * float(period), s2=attaches)
    assert storms.detect(path).select("imsi", "behaviour").rows() == [
        ("001010000000001", "session loop")
    ]


def test_the_bundled_model_states_scores_on_data_that_it_was_not_fitted_on():
    model = MODELS.load()
    lab, day = model.held_out, model.held_out["simulated_normal_day"]
    assert "held out" in lab["protocol"]
    assert lab["caught"] >= 0.98 * lab["offenders"] > 100
    assert lab["accused"] == 0
    assert day["subscriber_days"] > 600_000
    assert day["false_incidents_per_100k_subscriber_days"] <= 1
    assert len(model.training_data["recordings"]) == len(list(LAB.iterdir()))


def test_the_bundled_model_on_the_labs_captures(shared):
    scores = storms.evaluate(shared / "core-lab", bundled=True)
    assert (scores["offenders"], scores["innocents"]) == (116, 635)
    assert scores["caught"] >= 114
    assert scores["accused"] == scores["incidents_of_unlabelled_subscribers"] == 0
    assert scores["median_delay_fast_loops_s"] < 9


@pytest.mark.parametrize("interface", ["N2", "N4", "SBI"])
def test_each_interface_alone_shows_the_storm(shared, interface):
    scores = storms.evaluate(shared / "core-lab" / "paper", interfaces=[interface])
    assert (scores["caught"], scores["accused"]) == (15, 0)


def test_a_table_of_establishments_alone_shows_a_slow_storm(tmp_path):
    sessions = storms.records(LAB / "slow" / "procedures.parquet")
    sessions.filter(procedure="pdu_establish").select("imsi", "time").write_csv(tmp_path / "x.csv")
    scores = storms.evaluate(tmp_path / "x.csv", labels=LAB / "slow" / "labels.csv")
    assert scores["caught"] >= 30
    assert scores["accused"] == 0


def test_scores_follow_the_labels(tmp_path):
    """Three loop: an offender, one labelled normal, and one whose labelled storm came later."""
    loop = np.arange(100.0, 130)
    table = xdr(tmp_path / "x.csv", s1=loop, s2=loop, s3=loop, s4=[0.0, 864.0])
    (tmp_path / "labels.csv").write_text(
        "imsi,label,start,end\n"
        f"001010000000001,storm,{START + 98},{START + 130}\n"
        "001010000000002,normal,,\n"
        f"001010000000003,storm,{START + 700},{START + 800}\n"
    )
    scores = storms.evaluate(table)
    assert scores["confusion"] == [[1, 1], [1, 1]]
    assert (scores["false_incidents"], scores["subscriber_days"]) == (2, 0.04)
    detected = storms.detect(table)["detected_at"].dt.epoch("s").min()
    assert scores["median_delay_s"] == detected - START - 98


def test_only_chosen_labels_overrule_a_table_s_own(tmp_path, caplog):
    rows = pl.read_csv(xdr(tmp_path / "x.csv", s1=range(30)), infer_schema=False)
    rows.with_columns(label=pl.lit("storm")).write_csv(table := tmp_path / "x.csv")
    (labels := tmp_path / "labels.csv").write_text("imsi,label\n001010000000001,storm\n")
    assert storms.evaluate(table)["caught"] == 1
    labels.write_text("imsi,label\n001010000000002,storm\n")
    with pytest.raises(InputError, match="name different offenders"):
        storms.evaluate(table)
    assert storms.evaluate(table, labels=labels)["accused"] == 1
    assert "1 of 1 labelled offenders have no procedure" in caplog.text


def test_a_storm_of_innocents_is_one_more_false_incident(tmp_path):
    table = xdr(tmp_path / "x.csv", **dict.fromkeys(("s1", "s2", "s3"), range(30)))
    (tmp_path / "labels.csv").write_text("imsi,label\n001010000000001,normal\n")
    assert storms.evaluate(table)["false_incidents"] == 4


def test_train_scores_runs_that_it_held_out_and_its_model_detects(tmp_path):
    runs = [LAB / name for name in ("paper", "reregister", "quiet")]
    storms.train(*runs, spells=1000, folds=2).save(tmp_path / "own.model")
    model = Model.load(tmp_path / "own.model", "storms")
    assert model.training_data["recordings"] == list(map(str, runs))
    assert model.held_out["protocol"] == "whole recordings held out, in 2 folds"
    assert model.held_out["caught"] >= 25
    unseen = storms.evaluate(LAB / "midstream", model=tmp_path / "own.model")
    assert (unseen["caught"], unseen["accused"]) == (15, 0)


def test_train_without_labels_raises_the_threshold_until_the_traffic_keeps_to_its_budget(tmp_path):
    normal = xdr(tmp_path / "normal.csv", s1=np.arange(7) * 3.0)
    assert len(storms.detect(normal)) == 1
    calibrated = storms.train(normal)
    assert storms.detect(normal, model=calibrated).is_empty()
    assert len(storms.detect(xdr(tmp_path / "x", s1=range(60)), model=calibrated)) == 1
    assert not calibrated.held_out


def test_a_short_quiet_period_does_not_lower_the_threshold(caplog):
    calibrated = storms.train(LAB / "quiet")
    assert calibrated.metadata["threshold"] == MODELS.load().metadata["threshold"]
    assert "too few" in caplog.text


@pytest.mark.parametrize(
    "recipe",
    [
        storms.Recipe("xdr", "mutual-information", 3, "naive-bayes"),
        storms.Recipe("bearer", "anova", 6, "svm"),
        storms.Recipe("total", "chi-square", 15, "forest", {"n_estimators": 10, "max_depth": 4}),
    ],
    ids=lambda recipe: recipe.classifier,
)
def test_any_of_the_papers_models_is_saved_and_detects(tmp_path, recipe):
    for name in ("a", "b"):
        model = storms.train(LAB / "paper", method="paper", recipe=recipe, seed=3)
        model.save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert len(model.estimators["storm"].features) == recipe.features
    scores = storms.evaluate(LAB / "midstream", model=tmp_path / "a")
    assert scores["caught"] == 15
    assert scores["accused"] <= 0.15 * scores["innocents"]


@pytest.mark.parametrize(
    ("verb", "options", "cause"),
    [
        (storms.evaluate, {}, "has no labels"),
        (storms.study, {}, "five minutes of sessions of each label"),
        (storms.train, {"method": "paper"}, "has no storm labels"),
        (storms.detect, {"method": "best"}, "must be default or paper"),
        (storms.detect, {"interfaces": ["N2"]}, "applies to captures"),
        (storms.records, {"format": "pdf"}, "must be capture or table"),
        (storms.features, {"method": "paper", "dataset": "all"}, "must be one of xdr"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_cause(tmp_path, verb, options, cause):
    with pytest.raises(InputError, match=cause):
        verb(xdr(tmp_path / "x.csv", s1=[0, 5]), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": MODELS.path("default")}, "is for calibrating"),
        ({"recipe": storms.Recipe(classifier="svm")}, "must be paper"),
    ],
)
def test_train_refuses_options_that_it_would_ignore(options, cause):
    with pytest.raises(InputError, match=cause):
        storms.train(LAB / "paper", **options)
