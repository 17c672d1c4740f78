"""The types that the routes share, and the stretch of time that a request asks for."""

from datetime import datetime
from typing import Annotated, NamedTuple, Self

from fastapi import Query
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from cellsight import epoch
from cellsight.epoch import SECOND_US

_LAST_US = 2**62 // 1000
"""In the year 2116: as far as the store counts."""
_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_MAX_STEPS = 180


def to_us(time: datetime) -> int:
    return _clipped(epoch.to_us(time))


def _clipped(time_us: int) -> int:
    return min(max(time_us, 0), _LAST_US)


def from_us(time_us: int) -> datetime:
    return epoch.from_us(_clipped(time_us))


Time = Annotated[
    datetime,
    BeforeValidator(lambda time: from_us(time) if isinstance(time, int) else time),
    PlainSerializer(lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%fZ}", when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""Takes the store's microseconds too."""
Text = Annotated[str, Field(max_length=256)]
Until = Annotated[
    AwareDatetime | None,
    Query(description="The end of the time shown. Default: the newest record."),
]
Span = Annotated[int, Query(ge=10, le=86_400, description="How many seconds are shown.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most rows in one answer.")]


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Window(NamedTuple):
    """Whole steps, in seconds since 1970."""

    first_s: int
    end_s: int
    step_s: int

    @classmethod
    def covering(cls, first_s: int, last_s: int) -> Self:
        fitting = (step for step in _STEPS_S if last_s - first_s < step * _MAX_STEPS)
        step_s = next(fitting, (last_s - first_s) // (_MAX_STEPS * 3600) * 3600 + 3600)
        return cls(first_s // step_s * step_s, last_s // step_s * step_s + step_s, step_s)

    @classmethod
    def asked(cls, extent_s: tuple[int, int], span_s: int, until: datetime | None) -> Self:
        """By default it ends at the newest record, so that a recording shows as a tap does."""
        oldest, newest = extent_s
        last_s = min(to_us(until) // SECOND_US, newest) if until else newest
        return cls.covering(max(last_s - span_s + 1, min(oldest, last_s)), last_s)
