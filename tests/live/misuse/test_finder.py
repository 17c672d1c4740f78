import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.live.misuse.assignments import Assignment, Assignments
from cellsight.live.misuse.finder import Finder
from tests.slices.builders import cut

CLASSES = {"u": "URLLC", "e": "eMBB", "m": "mMTC", ".": "idle"}
URLLC = Assignment("0x4601", "URLLC")


def verdicts(story, channel="PDSCH"):
    """A letter is a second of 0x4601, with two records of 15 PRBs. 0x4602 takes 10 a second."""
    rows = [
        (second * 10**6 + at, ue, 1, channel, slice, 0.9, prbs, 100, None)
        for second, letter in enumerate(story, 100)
        for at, ue, slice, prbs in [
            (1, "0x4601", CLASSES[letter], 15),
            (2, "0x4602", "eMBB", 10),
            (3, "0x4601", CLASSES[letter], 15),
        ]
    ]
    names = "time", "ue", "cell", "channel", "slice", "confidence", "prbs", "block_bytes"
    frame = pl.DataFrame(rows, [*names, "pdu_bytes"], orient="row")
    return frame.cast({"time": pl.Datetime("us", "UTC"), "pdu_bytes": pl.Int64})


def alerts(*batches, assigned=(URLLC,), earlier=()):
    finder = Finder("east/gnb.log", Assignments(assigned), earlier)
    return [alert for batch in batches for alert in finder.feed(batch)] + finder.finish()


def closed(*batches, **options):
    return [it.incident for it in alerts(*batches, **options) if it.event == "closed"]


def test_an_incident_says_what_was_taken():
    told = alerts(verdicts("uu" + "e" * 16 + "uu"), assigned=[URLLC._replace(imsi="00101042")])
    assert [it[:2] for it in told] == [("opened", 0), ("updated", 10), ("closed", 12)]
    incident = told[-1].incident
    assert {it.incident.id for it in told} == {incident.id}
    assert incident[1:7] == ("subscriber", "00101042", "00101042", "slice misuse", "high", 0.9)
    assert incident[7:10] == (102_000_001, 107_000_000, 117_000_003)
    assert incident.summary == (
        "UE 0x4601 is assigned to URLLC but sent eMBB traffic for 16 s, "
        "and took 480 PRBs, 75% of those in use"
    )
    assert incident.evidence == {
        "assigned": "URLLC",
        "observed": "eMBB",
        "seconds": {"eMBB": 16},
        "prbs": 480,
        "cell_prbs": 640,
        "prb_share": 0.75,
        "bytes": 3200,
        "source": "east/gnb.log",
        "cell": 1,
        "ue": "0x4601",
    }


@pytest.mark.parametrize(
    ("assigned", "story", "seconds"),
    [
        ("URLLC", "eeeeuuuu" * 5, []),
        ("URLLC", "eeeueueee", [7]),
        ("URLLC", "e..." * 5, [5]),
        ("URLLC", "eeee" + "." * 31 + "eeee", []),
        ("URLLC", "eeeee" + "u" * 29 + "e", [6]),
        ("URLLC", "eeeee" + "u" * 31 + "eeeeee", [5, 6]),
        ("URLLC", "m" * 20, []),
        ("eMBB", "u" * 20 + "m" * 20, []),
        ("mMTC", "uuuee", [5]),
    ],
)
def test_only_sustained_heavier_traffic_counts(assigned, story, seconds):
    found = closed(verdicts(story), assigned=[URLLC._replace(slice=assigned)])
    assert [sum(it.evidence["seconds"].values()) for it in found] == seconds


def test_kpi_rows_must_not_fit_for_a_minute():
    assert [len(closed(verdicts("e" * n, "KPI"))) for n in (59, 60)] == [0, 1]


def test_an_rnti_that_passes_to_another_subscriber_begins_afresh():
    change = 106 * 10**6
    rows = URLLC._replace(imsi="1", end=change), URLLC._replace(imsi="2", start=change)
    found = closed(verdicts("e" * 11), assigned=rows)
    assert [(it.imsi, it.evidence["prbs"]) for it in found] == [("1", 180), ("2", 150)]


@pytest.mark.parametrize(
    ("place", "count"),
    [
        ({"cell": 1}, 1),
        ({"cell": 2}, 0),
        ({"source": "gnb.log"}, 1),
        ({"source": "b.log"}, 0),
        ({"source": "gnb.log", "is_whole_path": True}, 0),
    ],
)
def test_an_assignment_holds_only_where_it_says(place, count, caplog):
    assert len(closed(verdicts("e" * 5), assigned=[URLLC._replace(**place)])) == count
    assert ("none of its UEs" in caplog.text) == (count == 0)


@pytest.mark.parametrize("resumed_at", [0, 8])
def test_a_restart_goes_on_with_the_open_incident_and_counts_nothing_twice(resumed_at):
    whole = verdicts("e" * 20)
    opened = alerts(whole[:24])[0].incident
    stored = opened._asdict() | {"event": "opened", "evidence": pl.Series([opened.evidence])}
    stored["evidence"] = stored["evidence"].struct.json_encode().item()
    (incident,) = closed(whole[3 * resumed_at :], earlier=[stored])
    # Seconds 5 to 7 had not been told, so only a replay brings them back.
    assert (incident.id, incident.evidence["prbs"]) == (opened.id, 600 - 90 * bool(resumed_at))


@given(
    st.lists(st.sampled_from(["e", "eeeee", "u", "m", "." * 31]), min_size=1, max_size=8), st.data()
)
def test_where_batches_are_cut_changes_nothing(pieces, data):
    whole = verdicts("".join(pieces))
    whole = pl.concat([whole, whole])
    places = data.draw(st.lists(st.integers(0, len(whole)), max_size=4))
    assert alerts(*cut(whole, places)) == alerts(whole)
