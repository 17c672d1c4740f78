"""Times as whole microseconds since 1970, without the rounding of `datetime.timestamp`."""

from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000

_EPOCH = datetime.fromtimestamp(0, UTC)


def to_us(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def from_us(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)
