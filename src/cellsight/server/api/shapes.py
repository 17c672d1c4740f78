"""What several routes answer with."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import polars as pl

from cellsight.epoch import SECOND_US
from cellsight.server.api.fields import Shape, Time, Window
from cellsight.store.history import Activity
from cellsight.store.search import Row


class Incident(Shape):
    id: str
    kind: str
    """`subscriber` or `network`."""
    subscriber: str | None
    imsi: str | None
    behaviour: str
    severity: str
    score: float | None
    first_seen: Time
    detected_at: Time
    last_seen: Time
    summary: str
    evidence: dict[str, Any]
    is_open: bool
    mark: str | None
    """`acknowledged`, `false` or `allowed`."""

    @classmethod
    def each(cls, rows: Iterable[Row]) -> list[Self]:
        return [cls(**row, is_open=row["event"] != "closed") for row in rows]


class Steps(Shape):
    start: Time
    end: Time
    step_s: int
    """Each list of counts has one for each step of this length, from `start` to `end`."""


class Signalling(Steps):
    by_procedure: dict[str, list[int]]
    by_outcome: dict[str, list[int]]

    @classmethod
    def of(cls, activity: Activity, window: Window) -> Self:
        window = window._replace(first_s=activity.first_s)
        return cls(
            **steps_of(window),
            by_procedure=series(activity.rates, "procedure", "count", window),
            by_outcome=series(activity.rates, "outcome", "count", window),
        )


class Procedure(Shape):
    time: Time | None
    procedure: str | None
    outcome: str | None


def steps_of(window: Window) -> dict[str, Any]:
    start, end = window.first_s * SECOND_US, window.end_s * SECOND_US
    return {"start": start, "end": end, "step_s": window.step_s}


def series(rows: pl.DataFrame, key: str, value: str, window: Window) -> dict[str, list[int]]:
    """For each `key`, the sum of `value` in each step. The rows have a `second`."""
    step = (pl.col("second") - window.first_s) // window.step_s
    count = (window.end_s - window.first_s) // window.step_s
    groups = rows.drop_nulls(key).sort(key).select(key, value, step).partition_by(key)
    return {
        its[key][0]: np.bincount(its["second"], its[value], count).astype(int).tolist()
        for its in groups
    }
