"""Radio traces to verdicts, the slice paper's features, and the tree scorer."""

from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import lightgbm
import numpy as np
import polars as pl

from benchmarks import radio_traces
from benchmarks.harness import Bench, Figure, Row, call, cellsight, peer
from benchmarks.peers import slice_features, slice_verdicts, tree_scorers
from cellsight import slices, storms
from cellsight.learning import Estimator, Model
from cellsight.radio import srsran
from cellsight.radio.logs import LogReader
from cellsight.slices import fitting, paper
from cellsight.slices.bases import Describer, describe
from cellsight.slices.verdicts import MODELS, Judge
from cellsight.tables import write_table

_COPIES = {"small": 1, "large": 18, "features": 32, "headline": 65, "huge": 520}
"""Of the demo's log, which has 57,000 records in 10 MB."""
_BATCH_RECORDS = 50_000
"""About what a reader gives at a time."""
_BULK_ROWS, _SMALL_ROWS, _SMALL_BATCHES = 200_000, 100, 200
_LIVE_BYTES = 4096


def rows(bench: Bench) -> Iterator[Row | Figure]:
    for part in _log_to_verdicts, _paper_features, _scoring, _formats, _other_verbs, _live_batches:
        yield from part(bench)


def _trace(bench: Bench, format: str, size: str) -> tuple[Path, int]:
    """A trace, and how many records it has."""
    name, write = radio_traces.FORMATS[format]
    path = bench.made(f"radio-{size}-{name}", partial(write, copies=_COPIES[size]))
    return path, _COPIES[size] * len(radio_traces.demo_records())


def _log_to_verdicts(bench: Bench) -> Iterator[Row]:
    log, count = _trace(bench, "srsRAN log", "headline")
    outs = bench.folder / "verdicts.parquet", bench.folder / "peer-verdicts.parquet"
    model = bench.made(
        "peer-slices.txt", partial(_fit_peer, _trace(bench, "srsRAN log", "small")[0])
    )
    ours = cellsight("slices", "classify", log, "-o", outs[0], repeats=3)
    theirs = peer("slice_verdicts", log, model, outs[1])
    mine, other = (pl.read_parquet(out)["slice"].cast(pl.String) for out in outs)
    assert len(mine) == len(other) == count
    assert (mine == other).filter(mine != "idle").mean() > 0.99
    name = "regex, pandas rolling, LightGBM"
    yield Row("gNB log to verdicts, whole process", count, "records", ours, name, theirs, "6 times")

    steady = call(lambda: deque(slices.iter_verdicts(log), maxlen=0))
    theirs = call(partial(slice_verdicts.main, log, model, outs[1]), repeats=1)
    yield Row(
        "The same from Python, once started", count, "records", steady, name, theirs, "toward 20"
    )
    if bench.is_huge:
        log, count = _trace(bench, "srsRAN log", "huge")
        cost = cellsight("slices", "classify", log, "-o", outs[0])
        yield Row("5 GB gNB log to verdicts", count, "records", cost, target="under 1.5 GB")


def _fit_peer(log: Path, model: Path) -> None:
    """As many trees and leaves as our model has, fitted to our verdicts."""
    classes = slices.classify(log)["slice"].to_physical().to_numpy()
    is_active = classes < len(slice_verdicts.CLASSES)
    features = slice_verdicts.features(slice_verdicts.read(log))
    settings = fitting.SETTINGS["payload"] | {"objective": "multiclass", "num_class": 3}
    rows = lightgbm.Dataset(features[is_active], classes[is_active])
    lightgbm.train(settings | {"verbose": -1}, rows).save_model(model)


def _paper_features(bench: Bench) -> Iterator[Row]:
    path, count = _trace(bench, "Records in Parquet", "features")
    records = pl.read_parquet(path).rechunk()

    def batches() -> Iterator[np.ndarray]:
        return (part.features for part in describe(records.iter_slices(_BATCH_RECORDS), "paper"))

    ours = call(lambda: deque(batches(), maxlen=0), repeats=5)
    expected = np.concatenate(list(batches()))[:, len(paper.RAW) :]
    for name, work in (
        ("Polars rolling", partial(slice_features.by_polars, records)),
        ("pandas rolling", partial(slice_features.by_pandas, records.to_pandas())),
    ):
        found = work()
        for column, feature in zip(expected.T, paper.ENGINEERED, strict=True):
            assert np.allclose(column, found[feature], 1e-3, 0.05, equal_nan=True), (name, feature)
        del found
        yield Row("The paper's 26 features", count, "records", ours, name, call(work), "5 times")


def _scoring(bench: Bench) -> Iterator[Row]:
    for name, estimator, real_rows in _bundled_models(bench):
        bulk = np.resize(real_rows, (_BULK_ROWS, real_rows.shape[1]))
        small = np.split(bulk[: _SMALL_ROWS * _SMALL_BATCHES], _SMALL_BATCHES)
        peers = tree_scorers.scorers(estimator, bench.folder / f"{name.replace(' ', '-')}.so")
        expected = estimator.probabilities(real_rows)[:, -1]
        for scorer in peers.values():
            assert np.allclose(
                scorer(real_rows).reshape(len(expected), -1)[:, -1], expected, 0, 1e-4
            )
        for how, batches, target in ("in bulk", [bulk], "5 times"), ("by 100", small, "no slower"):
            costs = {
                library: call(lambda f=scorer, b=batches: list(map(f, b)), repeats=2)
                for library, scorer in (peers | {"": estimator.probabilities}).items()
            }
            work, count, ours = f"Scoring {name}, {how}", sum(map(len, batches)), costs.pop("")
            for library, theirs in costs.items():
                yield Row(work, count, "rows", ours, library, theirs, target)


def _bundled_models(bench: Bench) -> Iterator[tuple[str, Estimator, np.ndarray]]:
    """Each with the rows that it sees of the demo's log, or of a simulated network."""
    for basis in "payload", "blocks", "paper":
        parts = describe([radio_traces.demo_records()], None if basis == "payload" else basis)
        features = np.concatenate([part.features for part in parts if part.basis == basis])
        estimator = MODELS.load(None, "paper" if basis == "paper" else None).estimators[basis]
        yield f"the slice model for {basis}", estimator, np.ascontiguousarray(features)
    estimator = Model.load(Path(storms.__file__).parent / "bundled/default.model").estimators[
        "storm"
    ]
    # The demo has too few: a processor would learn the compiled peer's branches by heart.
    attacks = bench.made("attacks.parquet", partial(write_table, storms.iter_simulation("attacks")))
    features = storms.features(attacks).select(pl.col(*estimator.features).to_physical())
    features = features.head(_BULK_ROWS)
    yield "the storm model", estimator, features.cast(pl.Float32).to_numpy(order="c", writable=True)


def _formats(bench: Bench) -> Iterator[Row]:
    for size in "small", "large":
        pairs = [(format, "parquet") for format in radio_traces.FORMATS]
        for format, extension in [*pairs, ("srsRAN log", "csv"), ("srsRAN log", "jsonl")]:
            trace, count = _trace(bench, format, size)
            out = bench.folder / f"verdicts.{extension}"
            cost = cellsight("slices", "classify", trace, "-o", out, repeats=2)
            assert extension != "parquet" or len(pl.read_parquet(out)) == count
            yield Row(f"{format} to verdicts in .{extension}", count, "records", cost)


def _other_verbs(bench: Bench) -> Iterator[Row]:
    log, count = _trace(bench, "srsRAN log", "large")
    out = bench.folder / "slices.parquet"
    for verb in (
        *("records", "features", "features --method paper"),
        *("classify --method paper", "classify --explain"),
    ):
        cost = cellsight("slices", *verb.split(), log, "-o", out, repeats=2)
        yield Row(f"`slices {verb}`", count, "records", cost)
    runs = [bench.folder / f"cell-{seed}.parquet" for seed in range(3)]
    for seed, run in enumerate(runs):
        cost = cellsight("slices", "simulate", "mixed", "--seed", seed, "-o", run)
    yield Row("`slices simulate mixed`", len(pl.read_parquet(runs[-1])), "records", cost)
    count = len(pl.read_parquet(runs))
    for verb, name in (
        ("train --simulated-runs 0", "slices.model"),
        ("evaluate --bundled", "slices.json"),
        ("study", "slice-study"),
    ):
        cost = cellsight("slices", *verb.split(), *runs, "-o", bench.folder / name)
        yield Row(f"`slices {verb}`", count, "records", cost)


def _live_batches(bench: Bench) -> Iterator[Figure]:
    log = _trace(bench, "srsRAN log", "small")[0].read_bytes()
    reader, describer = LogReader(srsran.scanner(), Counter()), Describer()
    judge, times_ms = Judge(MODELS.load()), []
    for start in range(0, len(log), _LIVE_BYTES):
        before = perf_counter()
        for part in describer.feed(reader.feed(log[start : start + _LIVE_BYTES])):
            judge.judge(part)
        times_ms.append((perf_counter() - before) * 1000)
    median, tail = np.percentile(times_ms, [50, 99])
    value = f"{median:.2f} ms median, {tail:.2f} ms at the 99th percentile"
    yield Figure("4 KiB of gNB log through reader and classifier", value, "well under 10 ms")
