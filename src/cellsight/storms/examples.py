"""Labelled procedures turned into examples to learn from, as each kind of input would show them."""

from collections.abc import Iterable, Iterator

import polars as pl

from cellsight.storms.detector import BATCH_ROWS
from cellsight.storms.events import DEREGISTRATION, ESTABLISH, RELEASE, SERVICE_REQUEST, to_events
from cellsight.storms.windows import Windows

_kind = pl.col("kind")
_created = (_kind == ESTABLISH) & ~pl.col("failed")

# What an input keeps of the procedures, whether it shows session ids, and its weight in a mix.
VIEWS = {
    "everything": (pl.lit(True), True, 5),
    "XDR table": (_created, False, 2),
    "no releases": (_kind != RELEASE, True, 1),
    "N4": (_kind.is_between(ESTABLISH, RELEASE), False, 1),
    "SBI": (~_kind.is_in([SERVICE_REQUEST, DEREGISTRATION]), True, 1),
}


def as_seen(events: pl.DataFrame, view: str) -> pl.DataFrame:
    kept, shows_sessions, _ = VIEWS[view]
    return events.filter(kept).with_columns(pl.col("session") * int(shows_sessions))


def as_mixed(events: pl.DataFrame) -> pl.DataFrame:
    """Each simulated subscriber in one of the views, picked by the end of its IMSI."""
    total = sum(weight for *_, weight in VIEWS.values())
    ticket = events["subscriber"].str.tail(4).cast(pl.Int64) % total
    parts, low = [], 0
    for view, (*_, weight) in VIEWS.items():
        parts.append(as_seen(events.filter(ticket.is_between(low, low + weight - 1)), view))
        low += weight
    return pl.concat(parts)


def iter_examples(procedures: Iterable[pl.DataFrame], view: str | None) -> Iterator[pl.DataFrame]:
    """The features of each row worth scoring, with its `key`, `clock` and `label`.

    Without a view, they are mixed. Attempts that the network failed are left out.
    """
    windows = Windows()
    for frame in rebatch(procedures):
        events = to_events(frame)
        windowed = windows.push(as_seen(events, view) if view else as_mixed(events))
        about = windowed.events.select("key", "clock", "faulted", "label")[windowed.suspects]
        yield about.hstack(windowed.feature_table()).filter(~pl.col("faulted")).drop("faulted")


def rebatch(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows in full batches, since a stage's fixed cost is paid for each."""
    waiting: list[pl.DataFrame] = []
    count = 0
    for frame in frames:
        waiting.append(frame)
        count += len(frame)
        while count >= BATCH_ROWS:
            waiting = [pl.concat(waiting, how="diagonal")]
            yield waiting[0][:BATCH_ROWS]
            waiting, count = [waiting[0][BATCH_ROWS:]], count - BATCH_ROWS
    if waiting:
        yield pl.concat(waiting, how="diagonal")
