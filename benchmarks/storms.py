"""Tables of procedures and the storm study, against pandas and scikit-learn. All are simulated."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from xopen import xopen

from benchmarks.harness import ROOT, Bench, Row, call, cellsight, peer
from cellsight import storms
from cellsight.learning import Estimator
from cellsight.storms.detector import Judge, Scorer
from cellsight.storms.fitting import CLASSES
from cellsight.storms.models import ESTIMATOR, MODELS
from cellsight.storms.paper import classifiers
from cellsight.storms.paper.minutes import FEATURES
from cellsight.storms.simulation import Core, load_scenario
from cellsight.storms.simulation.scenario import Scenario
from cellsight.tables import write_table

LAB = ROOT / "training" / "storms-lab"
XDR = ("imsi", "smf_ip", "amf_ip", "upf_ip", "gnb_ip", "time", "bearer_time")
RECORDS, FEWER, OFFENDERS = 10_000_000, 1_000_000, 600

_DAY = {
    "seconds": 86_400,
    "network": {"subscribers": 625_000, "gnbs": 1500, "amfs": 4, "smfs": 4, "upfs": 12},
    "phones": {"attaches": 3, "restarts": 1, "session_changes": 7.5}
    | dict.fromkeys(("service_requests", "calls", "periodic_registration_s"), 0),
    "chatty": {"share": 0},
    "commuters": {"share": 0},
    "loops": [{"does": "recreate", "subscribers": OFFENDERS, "start_s": 7200, "period_s": (1, 3)}],
}
_PAPERS_FOUR = ("t_mean_time", "t_var_time", "t_imsi_count", "total_count")


def rows(bench: Bench) -> Iterator[Row]:
    day = bench.made("xdr-day.parquet", partial(write_table, _sessions(Scenario(**_DAY))))
    large = bench.made("xdr.csv", partial(_write_xdr, day, RECORDS))
    smaller = bench.made("xdr-smaller.csv", partial(_write_xdr, day, FEWER))
    cellsight("storms", "detect", LAB / "paper" / "procedures.parquet")
    yield from _against_pandas(bench, day, large)
    yield _paper_features(bench, smaller)
    yield from _formats(bench, day, smaller)
    yield from _in_memory()
    yield from _other_verbs(bench, smaller)
    yield _study(bench)
    if bench.is_huge:
        yield from _memory(bench, day)


def _sessions(scenario: Scenario) -> Iterator[pl.DataFrame]:
    for frame in Core(scenario, seed=0).run():
        yield frame.filter(procedure="pdu_establish", outcome="success").select(*XDR, "label")


def _write_xdr(day: Path, records: int, out: Path) -> None:
    write_table(pl.scan_parquet(day).head(records).select(XDR).collect_batches(), out)


def _against_pandas(bench: Bench, day: Path, table: Path) -> Iterator[Row]:
    """The peer runs a forest of the paper's, fitted on the start of the same day."""
    ours_out, theirs_out = bench.folder / "ours.csv", bench.folder / "theirs.csv"
    default = cellsight("storms", "detect", table, "-o", ours_out)
    offenders = set(pl.scan_parquet(day).filter(label="storm").collect()["imsi"])
    assert len(offenders) == OFFENDERS
    assert set(map(int, offenders)) <= _accused(ours_out)

    write_table(pl.read_parquet(day, n_rows=FEWER), start := bench.folder / "start.parquet")
    minutes = classifiers.minute_rows(storms.iter_records(start))
    for features, what in (FEATURES, "all 15"), (_PAPERS_FOUR, "its four"):
        forest = classifiers.new_classifier("forest", {"n_estimators": 10, "max_depth": 4}, 0)
        forest.fit(minutes.select(features).to_pandas(), minutes["is_storm"].to_numpy())
        joblib.dump(forest, theirs_model := bench.folder / "forest.joblib")
        estimators = {ESTIMATOR: Estimator.from_fitted(forest, list(features), CLASSES)}
        model = bench.folder / "forest.model"
        replace(MODELS.load(None, "paper"), estimators=estimators).save(model)
        theirs = peer("storm_incidents", table, theirs_model, theirs_out)
        ours = cellsight("storms", "detect", table, "--model", model, "-o", ours_out)
        assert _accused(ours_out) == _accused(theirs_out) >= set(map(int, offenders))
        other = f"pandas, scikit-learn: the paper's forest on {what} features"
        yield Row("XDR table to incidents", RECORDS, "records", default, other, theirs, "5 times")
        yield Row("The same with that forest", RECORDS, "records", ours, other, theirs)


def _accused(incidents: Path) -> set[int]:
    return set(pl.read_csv(incidents, schema_overrides={"imsi": pl.Int64})["imsi"].drop_nulls())


def _paper_features(bench: Bench, table: Path) -> Row:
    outs = bench.folder / "ours.parquet", bench.folder / "theirs.parquet"
    ours = cellsight("storms", "features", table, "--method", "paper", "-o", outs[0])
    theirs = peer("storm_minutes", table, outs[1])
    mine = pl.read_parquet(outs[0]).sort("minute", "subscriber").select(FEATURES)
    other = pl.read_parquet(outs[1]).sort("minute", "imsi").select(FEATURES)
    np.testing.assert_allclose(mine.to_numpy(), other.to_numpy(), atol=1e-6)
    return Row("The storm paper's 15 features", FEWER, "records", ours, "pandas", theirs)


def _formats(bench: Bench, day: Path, table: Path) -> Iterator[Row]:
    def compress(out: Path) -> None:
        with xopen(out, "wb") as file:
            file.write(table.read_bytes())

    def shuffle(out: Path) -> None:
        write_table(
            pl.read_parquet(day, n_rows=FEWER)[XDR].sample(FEWER, shuffle=True, seed=0), out
        )

    write = partial(_write_xdr, day, FEWER)
    for name, path in {
        "CSV": table,
        "shuffled CSV": bench.made("xdr-shuffled.csv", shuffle),
        "gzipped CSV": bench.made("xdr-smaller.csv.gz", compress),
        "Parquet": bench.made("xdr-smaller.parquet", write),
        "JSON Lines": bench.made("xdr-smaller.jsonl", write),
    }.items():
        cost = cellsight("storms", "detect", path)
        yield Row(f"XDRs in {name} to incidents", FEWER, "records", cost)
    for suffix in ("csv", "parquet", "jsonl"):
        cost = cellsight("storms", "records", table, "-o", bench.folder / f"procedures.{suffix}")
        yield Row(f"XDRs to procedures in .{suffix}", FEWER, "records", cost)


def _in_memory() -> Iterator[Row]:
    hour = load_scenario("hectic-day").model_copy(update={"seconds": 3600})
    procedures, model = pl.concat(Core(hour, seed=0).run()), MODELS.load()

    def judge(batches: list[pl.DataFrame]) -> None:
        scorer, judge = Scorer(model), Judge(model)
        for batch in batches:
            judge.push(scorer.push(batch))

    for size in (100_000, 10_000):
        cost = call(partial(judge, list(procedures.iter_slices(size))), repeats=2)
        work = f"Scorer and judge, 625,000 subscribers, batches of {size:,}"
        yield Row(work, len(procedures), "records", cost, target="500,000 a second")


def _other_verbs(bench: Bench, table: Path) -> Iterator[Row]:
    out, attacks = bench.folder / "ours.parquet", bench.folder / "attacks.parquet"
    cost = cellsight("storms", "features", table, "-o", out)
    yield Row("The default features", FEWER, "records", cost)
    cost = cellsight("storms", "simulate", "attacks", "-o", attacks)
    yield Row("Simulate `attacks`", _count(attacks), "records", cost)
    cost = cellsight("storms", "evaluate", attacks, "--bundled")
    yield Row("Evaluate on it", _count(attacks), "records", cost)
    model, count = bench.folder / "storms.model", _count(LAB / "*" / "procedures.parquet")
    for work, options in {
        "Train on the lab runs and 100,000 simulated spells, with five folds": (),
        "Train the paper's forest on the lab runs, with five folds": ("--method", "paper"),
    }.items():
        yield Row(work, count, "records", cellsight("storms", "train", LAB, "-o", model, *options))


def _count(table: Path) -> int:
    return pl.scan_parquet(table).select(pl.len()).collect().item()


def _study(bench: Bench) -> Row:
    sessions = pl.concat(_sessions(load_scenario("paper")))
    write_table(sessions, table := bench.folder / "table-6.csv")
    grids, report = bench.folder / "grids.json", bench.folder / "storm-study.html"
    grids.write_text(json.dumps({"grids": classifiers.GRIDS, "rows": classifiers.SEARCH_ROWS}))
    ours = cellsight("storms", "study", table, "-o", report)
    theirs = peer("storm_study", table, grids, answers := bench.folder / "their-study.json")
    mine = json.loads(report.with_suffix(".json").read_text())["grid"]
    differences = np.subtract(
        [list(it["accuracy_by_features"].values()) for it in mine],
        [it["accuracy_by_features"] for it in json.loads(answers.read_text())],
    )
    # The two draw different folds and samples.
    assert np.median(np.abs(differences)) < 0.005
    return Row("The storm study", len(sessions), "records", ours, "scikit-learn", theirs, "2 times")


def _memory(bench: Bench, day: Path) -> Iterator[Row]:
    def days(count: int, *changes: pl.Expr) -> Iterable[pl.DataFrame]:
        for turn in range(count):
            later = pl.col("time", "bearer_time") + pl.duration(days=turn)
            rows = pl.scan_parquet(day).head(RECORDS).select(XDR).with_columns(later)
            yield from rows.with_columns(changes).collect_batches()

    row = pl.int_range(pl.len())
    crowded = {
        "imsi": (row % 1_000_000 + 10**14).cast(pl.String),
        **dict.fromkeys(XDR[-2:], pl.first("time") + pl.duration(microseconds=row * 100)),
    }
    for work, count, name, batches in (
        ("Ten days of XDRs", 10 * RECORDS, "days", days(10)),
        (
            "XDRs of one subscriber",
            RECORDS,
            "one",
            days(1, pl.lit("001010000000001").alias("imsi")),
        ),
        (
            "XDRs of a million subscribers, all active at once",
            RECORDS,
            "crowded",
            days(1, *(value.alias(name) for name, value in crowded.items())),
        ),
    ):
        table = bench.made(f"xdr-{name}.parquet", partial(write_table, batches))
        cost = cellsight("storms", "detect", table)
        yield Row(work, count, "records", cost, target="1,500 MB")
