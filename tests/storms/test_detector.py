"""However a stream is cut, shared out, stopped or replayed, the incidents are the same."""

import zipfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cellsight import storms
from cellsight.errors import InputError
from cellsight.storms.detector import Judge, Scorer
from cellsight.storms.events import SECOND, SETTLED
from cellsight.storms.incidents import to_table
from cellsight.storms.keys import to_keys
from cellsight.storms.models import MODELS
from cellsight.storms.simulation import Core
from cellsight.storms.simulation.scenario import Scenario

LAB = Path(__file__).parents[2] / "training" / "storms-lab"
CLOCK = SETTLED.dt.epoch("us")
HOUR = 3600 * SECOND

EVENTFUL = {
    "start": "2025-03-03T09:00:00Z",
    "seconds": 4200,
    "network": {"subscribers": 2000, "gnbs": 20},
    "fleets": [{"size": 60, "every_s": 1500, "attaches": True}],
    "loops": [
        {"does": "recreate", "subscribers": 6, "start_s": 300, "seconds": 100, "period_s": [1, 5]},
        {"does": "reregister", "subscribers": 20, "start_s": 700, "seconds": 60, "period_s": 6},
        {"does": "refused", "start_s": 1100, "seconds": 30, "period_s": 0.3},
        {"does": "refused", "rotates": "identities", "start_s": 1300, "seconds": 100},
        {"does": "wake", "start_s": 4100, "period_s": 1},
        {"does": "recreate", "subscribers": 200, "start_s": 2900, "seconds": 900}
        | {"stagger_s": 180, "period_s": [120, 200], "jitter": 0.6, "pause": 0.05},
    ],
    "outages": [
        {"node": "gnb", "start_s": 1800},
        {"node": "upf", "start_s": 2200, "seconds": 40},
    ],
}

both_methods = pytest.mark.parametrize("method", ["default", "paper"])
streams = pytest.mark.parametrize(
    ("name", "seed"), [("simulated", 0), ("simulated", 1), ("overloaded", 2), ("flash-crowd", 3)]
)


@cache
def model(method="default"):
    return MODELS.load(None, method)


@cache
def stream(name="simulated"):
    if name != "simulated":
        return pl.read_parquet(LAB / name / "procedures.parquet")
    return pl.concat(Core(Scenario.model_validate(EVENTFUL), seed=5).run())


@cache
def scored(name="simulated", method="default"):
    return Scorer(model(method)).push(stream(name))


@cache
def closes(name="simulated", method="default"):
    judge = Judge(model(method), closes_only=True)
    return judge.push(scored(name, method)) + judge.finish()


def cut(frame, seed, pieces=60):
    """Long batches, single rows and empty ones."""
    random = np.random.default_rng(seed)
    cuts = random.integers(0, len(frame), pieces)
    cuts = np.sort([0, *cuts, *(cuts + random.integers(0, 3, pieces)), len(frame)])
    return [frame[start:end] for start, end in pairwise(cuts.tolist())]


def run(judge, batches):
    return [alert for batch in batches for alert in judge.push(batch)] + judge.finish()


def closed(alerts):
    return [alert for alert in alerts if alert.event == "closed"]


def shifted(procedures, microseconds):
    return procedures.with_columns(pl.selectors.datetime() + pl.duration(microseconds=microseconds))


def test_the_simulated_stream_reaches_every_kind_of_case():
    assert {alert.incident.behaviour for alert in closes()} == {
        *("session loop", "registration loop", "rejected retries", "service-request flood"),
        *("coordinated storm", "core fault", "mass re-attach", "rotating identities"),
        "wide botnet",
    }


@both_methods
@streams
def test_batch_cuts_change_nothing_and_equal_a_file_run(method, name, seed):
    scorer = Scorer(model(method))
    batches = [scorer.push(batch) for batch in cut(stream(name), seed)]
    assert_frame_equal(pl.concat(batches), scored(name, method))
    alerts = closed(run(Judge(model(method)), batches))
    assert alerts == closes(name, method)
    table = to_table(alert.incident for alert in alerts)
    assert len(table)
    assert_frame_equal(
        table.sort("id"), storms.find_incidents(stream(name), None, method).sort("id")
    )


@both_methods
@streams
def test_heartbeats_change_nothing(method, name, seed):
    random, judge, alerts = np.random.default_rng(seed), Judge(model(method)), []
    for batch in filter(len, cut(scored(name, method), seed)):
        alerts += judge.advance(batch["clock"][0] - random.choice([0, 1, SECOND, HOUR]))
        alerts += judge.push(batch)
    alerts += judge.advance(scored(name, method)["clock"][-1] + HOUR)
    assert judge.finish() == []
    assert closed(alerts) == closes(name, method)


@both_methods
@streams
def test_a_restored_judge_gives_the_very_same_alerts(method, name, seed):
    batches = cut(scored(name, method), seed, pieces=15)
    judge, alerts = Judge(model(method)), []
    for batch in batches:
        judge = Judge.restore(model(method), judge.save())
        alerts += judge.push(batch)
    assert alerts + judge.finish() == run(Judge(model(method)), batches)


@both_methods
def test_each_incident_opens_once_is_updated_sparingly_and_closes_once(method):
    lives = defaultdict(list)
    for alert in run(Judge(model(method)), cut(scored("simulated", method), 4, pieces=300)):
        lives[alert.incident.id].append(alert)
    assert any(len(life) > 2 for life in lives.values())
    for opening, *updates, close in lives.values():
        assert (opening.event, opening.revision, close.event) == ("opened", 0, "closed")
        for earlier, update in pairwise([opening, *updates]):
            assert update.event == "updated"
            assert update.incident != earlier.incident
            assert earlier.revision + 10 <= update.revision < close.revision
        assert opening.incident.detected_at == close.incident.detected_at


def test_an_incident_opens_with_the_row_that_decides_it():
    rows, judge, start = scored(), Judge(model()), 0
    for incident in sorted((alert.incident for alert in closes()), key=lambda it: it.detected_at):
        # A trial ends when the clock has passed its end; all else is decided by a row of its own.
        at = rows["clock"].search_sorted(incident.detected_at)
        if at >= start:
            early, due = judge.push(rows[start:at]), judge.push(rows[at : at + 1])
            start = at + 1
            assert not [alert for alert in early if alert.event == "opened"]
        assert ("opened", incident.id) in [(alert.event, alert.incident.id) for alert in due]


@both_methods
def test_three_scorers_equal_one(method):
    rows = stream().with_columns(seq=pl.int_range(pl.len()))
    shares = rows.with_columns(share=pl.col("subscriber").hash() % 3).partition_by("share")
    sent = [Scorer(model(method)).push(share).write_ipc_stream(None) for share in shares]
    merged = pl.concat(pl.read_ipc_stream(data.getvalue()) for data in sent).sort("clock", "seq")
    assert_frame_equal(merged.drop("seq"), scored("simulated", method))


@pytest.mark.parametrize("seed", range(4))
def test_replaying_the_memory_rebuilds_a_scorer(seed):
    random = np.random.default_rng(seed)
    # Some rows began long before they settled, and so reach further back than is replayed.
    waits_s = random.choice([0, 100, 400, 900], len(stream()), p=[0.85, 0.05, 0.05, 0.05])
    rows = stream().with_columns(pl.col("time") - pl.duration(seconds=pl.Series(waits_s)))
    stop = int(random.integers(len(rows) // 4, len(rows)))
    since = rows.select(CLOCK).item(stop - 1, 0) - Scorer.MEMORY_S * SECOND
    heir = Scorer(model())
    heir.push(rows[:stop].filter(since <= CLOCK))
    assert_frame_equal(heir.push(rows[stop:]), Scorer(model()).push(rows)[stop:])


@cache
def renamed_midway():
    """One offender that goes by a handle at first, and the row that reveals its IMSI."""
    imsi = closes()[0].incident.subscriber
    rows = stream().filter(subscriber=imsi, label="storm")
    early, link = pl.int_range(pl.len()) < 20, pl.int_range(pl.len()) == 20
    return imsi, rows.with_columns(
        subscriber=pl.when(early).then(pl.lit("tmsi-1")).otherwise("subscriber"),
        imsi=pl.when(~early).then("imsi"),
        aliases=pl.when(link).then(pl.lit("suci-9 tmsi-1")),
    )


def test_an_identity_learnt_late_keeps_its_windows_and_its_incident():
    imsi, rows = renamed_midway()
    plain = Scorer(model()).push(rows.with_columns(subscriber=pl.lit(imsi)))
    linked = Scorer(model()).push(rows)
    assert linked["score"].to_list() == plain["score"].to_list()
    opening, *_, close = alerts = run(Judge(model()), linked.iter_slices(1))
    assert {alert.incident.id for alert in alerts} == {opening.incident.id}
    assert (opening.incident.subscriber, opening.incident.imsi) == ("tmsi-1", None)
    assert (close.incident.subscriber, close.incident.imsi) == (imsi, imsi)


@both_methods
def test_echoes_fill_the_windows_and_are_not_given_back(method):
    _, rows = renamed_midway()
    echoed = rows.with_columns(is_echo=pl.when(pl.col("imsi").is_null()).then(True))
    expected = Scorer(model(method)).push(rows).filter(pl.col("key") == to_keys(rows["imsi"])[-1])
    assert_frame_equal(Scorer(model(method)).push(echoed), expected)


def test_a_new_model_takes_over_the_windows():
    strict = replace(model(), metadata={**model().metadata, "threshold": 2.0})
    scorer, stop = Scorer(strict), scored()["flagged"].arg_true()[5]
    assert not scorer.push(stream()[:stop])["flagged"].any()
    scorer.use(model())
    assert_frame_equal(scorer.push(stream()[stop:]), scored()[stop:])


@pytest.mark.parametrize("half", [Scorer, Judge])
def test_the_method_cannot_be_swapped(half):
    with pytest.raises(InputError, match="is for the paper method"):
        half(model()).use(model("paper"))


@both_methods
def test_rows_out_of_order_spoil_nothing(method):
    random, rows = np.random.default_rng(0), stream()
    rows = rows[np.argsort(np.arange(len(rows)) + random.exponential(5, len(rows)))]
    rows = pl.concat([rows[:900], shifted(rows[:1], -400_000 * HOUR), rows[900:]])
    scorer = Scorer(model(method))
    whole = closed(run(Judge(model(method)), [Scorer(model(method)).push(rows)]))
    assert closed(run(Judge(model(method)), map(scorer.push, cut(rows, 0)))) == whole
    offenders = set(stream().filter(label="storm", procedure="pdu_establish")["imsi"])
    found = {alert.incident.imsi for alert in whole} & offenders
    assert found == {alert.incident.imsi for alert in closes("simulated", method)} & offenders


@both_methods
def test_an_older_recording_after_a_newer_one_is_judged_afresh(method):
    older, scorer = stream("overloaded"), Scorer(model(method))
    alerts = run(Judge(model(method)), map(scorer.push, [shifted(older, 48 * HOUR), older]))
    in_older = [
        it
        for it in closed(alerts)
        if it.incident.detected_at < older.select(CLOCK.max()).item() + HOUR
    ]
    alone = {alert.incident.imsi for alert in closes("overloaded", method)}
    # The first few rows are taken for strays, which can tip a verdict that was close.
    assert len(alone - {alert.incident.imsi for alert in in_older}) <= 0.1 * len(alone)


def test_damaged_snapshots_are_refused():
    judge = Judge(model())
    judge.push(scored()[:2000])
    data = judge.save()
    flipped = bytes(byte ^ (at % 500 == 99) for at, byte in enumerate(data))
    for damaged in (b"", b"not a zip", data[: len(data) // 2], flipped):
        with pytest.raises(InputError, match="snapshot: is damaged"):
            Judge.restore(model(), damaged)
    with pytest.raises(InputError, match="was not made with the paper method"):
        Judge.restore(model("paper"), data)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ('{"version": 999, "state": null}', "has format 999"),
        ('{"version": 1, "state": ["Popen", [["list", ["true"]]]]}', "is damaged"),
        ('{"version": 1, "state": ["Clock", [1]]}', "is damaged"),
        ('{"version": 1, "state": ["Clock", [1, 0]]}', "is not a detector's"),
    ],
)
def test_foreign_snapshots_are_refused(tree, cause):
    with zipfile.ZipFile(data := BytesIO(), "w") as archive:
        archive.writestr("state.json", tree)
    with pytest.raises(InputError, match=cause):
        Judge.restore(model(), data.getvalue())


def test_state_stays_flat_under_a_storm_that_never_stops():
    loops = [
        {"does": "recreate", "subscribers": 30, "seconds": 40, "stagger_s": 600, "period_s": 2},
        {"does": "wake", "seconds": 600, "stagger_s": 0, "period_s": 2},
    ]
    scenario = Scenario(seconds=600, network={"subscribers": 2000}, loops=loops)
    rows = pl.concat(Core(scenario, seed=0).run())
    scorer, judge, sizes = Scorer(model()), Judge(model()), []
    for turn in range(40):
        name = pl.when(behaviour="wake").then("subscriber").otherwise(f"{turn}-" + pl.col("imsi"))
        alerts = judge.push(
            scorer.push(shifted(rows, turn * 600 * SECOND).with_columns(subscriber=name))
        )
        assert "coordinated storm" not in [alert.incident.behaviour for alert in closed(alerts)]
        with zipfile.ZipFile(BytesIO(judge.save())) as archive:
            sizes.append(sum(entry.file_size for entry in archive.filelist))
    assert max(sizes[20:]) < 1.2 * max(sizes[:20])
