"""What a scenario's TOML file may say."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from cellsight.errors import InputError
from cellsight.toml_files import ScenarioChoice, read_scenario

BUNDLED = Path(__file__).with_name("scenarios")

MAX_EVENT_TURNS = 10_000_000
"""A loop's or an outage's procedures are made at once, not hour by hour, so they must fit."""


def _as_range(value: object) -> object:
    return (value, value) if isinstance(value, int | float) else value


def _in_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound comes first")
    return bounds


Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, le=366 * 86_400)]
Period = Annotated[Seconds, Field(ge=0.001)]
Rate = Annotated[float, Field(ge=0, le=1000)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Sessions = Annotated[int, Field(ge=1, le=8)]
_RANGE = (BeforeValidator(_as_range), AfterValidator(_in_order))
Between = Annotated[tuple[Seconds, Seconds], *_RANGE]
"""`[low, high]`, drawn from uniformly; or one number."""
Periods = Annotated[tuple[Period, Period], *_RANGE]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Network(_Table):
    subscribers: Count = 10_000
    gnbs: Annotated[int, Field(ge=1, le=60_000)] = 30
    amfs: Annotated[int, Field(ge=1, le=250)] = 2
    smfs: Annotated[int, Field(ge=1, le=250)] = 2
    upfs: Annotated[int, Field(ge=1, le=250)] = 4
    sessions: Annotated[tuple[Sessions, Sessions], *_RANGE] = (1, 3)
    """PDU sessions that a subscriber opens when it attaches."""
    failure_share: Share = 0.003
    """Attempts that time out on a healthy network."""


class Phones(_Table):
    """What every subscriber does, in times a day."""

    service_requests: Rate = 12
    attaches: Rate = 0.3
    restarts: Rate = 0.3
    session_changes: Rate = 0.5
    calls: Rate = 1
    refusals: Rate = 0.02
    """Being refused a registration or a session, and giving up as the standard says."""
    periodic_registration_s: Seconds = 4 * 3600
    """T3512; 0 for none."""
    daily_swing: Share = 0.7
    """Load runs from 1 - this at 04:00 to 1 + this at 16:00."""


class Busy(_Table):
    """Subscribers with one spell a day of restless, aimless signalling."""

    share: Share = 0.08
    spell_s: Between = (300, 1800)
    wait_s: Periods = (12, 25)
    """The mean of the exponential wait between two actions."""
    rest_s: Between = (3, 3)
    """The least wait."""
    reopen_s: Between = (2, 25)
    """From releasing a session to asking for it again."""


class Erratic(_Table):
    """Subscribers with one spell a day in which no procedure follows from the one before.

    No phone does this, but a table with rows missing or several devices behind one name looks so.
    """

    share: Share = 0
    spell_s: Between = (300, 1800)
    wait_s: Periods = (10, 20)
    """The mean of the exponential wait between two procedures."""
    only_wakes: bool = False
    """Whether every procedure is a service request."""


class Chatty(_Table):
    """Phones with an application that wakes the radio as soon as it has gone idle, for a while."""

    share: Share = 0.01
    spell_s: Between = (600, 3600)
    period_s: Periods = (10, 120)


class Commuters(_Table):
    share: Share = 0.1
    trip_s: Between = (600, 2400)
    handover_s: Periods = (60, 240)
    new_area_share: Share = 0.3
    """Handovers into another tracking area, which the phone follows with a registration."""


class Fleet(_Table):
    """Meters and sensors that report on a timetable, all at once."""

    size: Count
    every_s: Annotated[Seconds, Field(ge=60)] = 3600
    spread_s: Seconds = 30
    attaches: bool = False
    """Whether they switch off between reports."""


class _Event(_Table):
    start_s: Seconds = 0


class Loop(_Event):
    """Subscribers that do one thing over and over."""

    does: Literal[
        "recreate",
        "reregister",
        "reboot",
        "register",
        "refused",
        "refused-session",
        "wake",
        "modify",
    ]
    label: str | None = None
    """The `behaviour` in the labels, if not `does`."""
    subscribers: Count = 1
    seconds: Seconds = 300
    stagger_s: Seconds = 5
    """They begin within this time of each other."""
    period_s: Periods = (2, 2)
    """Each subscriber's own mean period is drawn from this."""
    jitter: Share = 0.02
    """Each turn takes the period, give or take this share of it."""
    pause: Annotated[tuple[Share, Share], *_RANGE] = (0.5, 0.5)
    """The share of a period for which a session stays released."""
    rotates: Literal["nothing", "sessions", "identities"] = "nothing"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.subscribers * (self.seconds / self.period_s[0] + 1) > MAX_EVENT_TURNS:
            raise ValueError(f"more than {MAX_EVENT_TURNS:,} turns")
        return self


class Outage(_Event):
    """A node that goes down for `seconds`, and the innocents that come back to it."""

    node: Literal["gnb", "amf", "upf"]
    index: Annotated[int, Field(ge=0)] = 0
    seconds: Seconds = 30
    return_s: Seconds = 15
    """Everybody is back within this time of the repair."""
    retry_s: Periods = (5, 15)


class Scenario(_Table):
    start: datetime = datetime(2025, 3, 3, tzinfo=UTC)
    seconds: Annotated[Seconds, Field(ge=1)] = 3600
    network: Network = Network()
    phones: Phones = Phones()
    busy: Busy = Busy()
    erratic: Erratic = Erratic()
    chatty: Chatty = Chatty()
    commuters: Commuters = Commuters()
    fleets: tuple[Fleet, ...] = ()
    loops: tuple[Loop, ...] = ()
    outages: tuple[Outage, ...] = ()

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        cast = sum(fleet.size for fleet in self.fleets) + sum(x.subscribers for x in self.loops)
        if cast > self.network.subscribers:
            raise ValueError(f"fleets and loops need {cast:,} subscribers, more than there are")
        for outage in self.outages:
            nodes = getattr(self.network, f"{outage.node}s")
            if outage.index >= nodes:
                raise ValueError(f"there is no {outage.node} {outage.index}: they count from 0")
            retries = self.network.subscribers / nodes * outage.seconds / outage.retry_s[0]
            if outage.node == "upf" and retries > MAX_EVENT_TURNS:
                raise ValueError(f"an outage makes more than {MAX_EVENT_TURNS:,} retries")
        return self


def load_scenario(name: ScenarioChoice) -> Scenario:
    try:
        return Scenario.model_validate(read_scenario(name, BUNDLED))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(name, f"{where}: {cause}" if where else cause) from None
