"""What operators have said of incidents, and the labelled recordings that it makes for `train`."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import polars as pl

from cellsight.errors import InputError
from cellsight.store.decisions import Decision, now_us
from cellsight.store.folder import Store
from cellsight.store.search import Row, find_incidents
from cellsight.storms.judging.offenders import LOOPS
from cellsight.storms.recordings import Recording

Mark = Literal["acknowledged", "false", "allowed"]

LABELS = {"acknowledged": "storm", "false": "normal", "allowed": "normal"}

_MEMBERS_AT_ONCE = 500
"""In one transaction: `watch` waits for it."""


def set_mark(store: Store, incident: Row, mark: Mark | None, actor: str, reason: str) -> None:
    """None takes the mark off. A storm's members follow it, unless they were marked otherwise."""

    def decide(id: str) -> None:
        decision = Decision("mark", id, mark or "unmarked", id, reason, actor)
        store.decisions.make(decision if mark else decision._replace(ends_at=now_us()))

    before = None
    while members := find_incidents(
        store.database, _MEMBERS_AT_ONCE, storm=incident["id"], before=before
    ):
        with store.database.writing():
            for member in members:
                if member["mark"] != mark and member["mark"] in (None, incident["mark"]):
                    decide(member["id"])
        before = members[-1]["detected_at"], members[-1]["id"]
    if mark != incident["mark"]:
        decide(incident["id"])


def labelled_spans(store: Store, *, only_marked: bool = False) -> pl.DataFrame:
    """Each offender's episode, with the `label` that its mark gives it, or null."""
    rows = store.database.query(
        "SELECT id, incidents.subscriber, behaviour, first_seen, last_seen, value FROM incidents "
        f"{'' if only_marked else 'LEFT'} JOIN decisions "
        "ON decisions.kind = 'mark' AND subject = id AND ends_at > ? "
        f"WHERE behaviour IN ({', '.join('?' * len(LOOPS))}) ORDER BY first_seen",
        *(now_us(), *LOOPS),
    )
    names = dict.fromkeys(("incident", "subscriber", "behaviour"), pl.String)
    schema = names | {"start": pl.Int64, "end": pl.Int64, "label": pl.String}
    return pl.DataFrame(list(map(tuple, rows)), schema, orient="row").with_columns(
        pl.col("start", "end").cast(pl.Datetime("us", "UTC")),
        pl.col("label").replace_strict(LABELS, default=None, return_dtype=pl.String),
    )


def marked_recordings(store: Store) -> list[Recording]:
    """The stored procedures. Those of an incident that nobody has marked are left out."""
    timelines = dict.fromkeys(part.timeline for part in store.procedures.parts())
    if not timelines:
        raise InputError(store.database.folder, "holds no procedures to train on")
    spans = labelled_spans(store)
    return [
        Recording(f"{store.database.folder}, run {number}", partial(_read, store, timeline, spans))
        for number, timeline in enumerate(timelines, 1)
    ]


def _read(store: Store, timeline: str, spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for stored in store.procedures.in_order(timeline=timeline):
        if stored.is_empty():
            continue
        rows = stored.drop("seq").with_row_index()
        offences = (
            rows.select("index", "subscriber", "time")
            .join(spans, on="subscriber")
            .filter(pl.col("time").is_between("start", "end"))
            .unique("index", keep="last", maintain_order=True)
            .select("index", "label", "behaviour")
        )
        yield (
            rows.join(offences, on="index", how="left", maintain_order="left")
            .filter(pl.col("behaviour").is_null() | pl.col("label").is_not_null())
            .with_columns(pl.col("label").fill_null("normal"))
            .drop("index")
        )
