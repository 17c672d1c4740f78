"""The block-list, the allow-list and the audit trail."""

from contextlib import suppress
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query
from pydantic import ConfigDict, Field

from cellsight.errors import InputError
from cellsight.server.api.fields import Limit, Shape, Text, Time, from_us
from cellsight.server.problems import ProblemError
from cellsight.server.site import Actor, Here, Site
from cellsight.store.bans import MAX_BAN_S
from cellsight.store.decisions import FOREVER, Decision, to_datetime

router = APIRouter(tags=["Response"])

Imsi = Annotated[str, Path(max_length=64, description="An IMSI, or its pseudonym.")]


class Entry(Shape):
    subscriber: str
    state: str
    """`banned`, `would ban` in a dry run, or `allowed`."""
    since: Time
    until: Time | None
    incident: str | None
    actor: str
    reason: str

    @classmethod
    def of(cls, site: Site, it: Decision) -> Self:
        """A cluster's topic may bring a decision from a process that has no key."""
        since, until = from_us(it.made_at), to_datetime(it.ends_at)
        return cls(
            subscriber=site.name_of(it.subject),
            state=it.value,
            since=since,
            until=until,
            **it._asdict(),
        )


class BlockList(Shape):
    enabled: bool
    """False in a dry run."""
    bans: list[Entry]


class Standing(Shape):
    is_allowed: bool
    ban: Entry | None


class AuditLine(Shape):
    number: int
    time: Time
    action: str
    subject: str
    incident: str | None
    actor: str
    reason: str


class Grounds(Shape):
    model_config = ConfigDict(extra="forbid")

    reason: Text = ""


class BanRequest(Grounds):
    seconds: Annotated[float, Field(gt=0, le=MAX_BAN_S)] | None = None
    """Default: the setting `response.ban_s`."""
    incident: Text | None = None


def standing(site: Site, subscriber: str) -> Standing | None:
    with suppress(InputError):
        is_allowed = site.bans.is_allowed(subscriber)
        ban = None if is_allowed else site.store.decisions.get("ban", subscriber)
        return Standing(is_allowed=is_allowed, ban=Entry.of(site, ban) if ban else None)
    return None


@router.get("/bans")
def bans(site: Here) -> BlockList:
    """The block-list. Act only on entries whose state is `banned`, and only while it is enabled."""
    listed = [Entry.of(site, it) for it in site.bans.listed()]
    return BlockList(enabled=site.settings.response.enabled, bans=listed)


@router.put("/bans/{subscriber}")
def ban(site: Here, actor: Actor, subscriber: Imsi, request: BanRequest | None = None) -> Entry:
    """Begin or renew a ban. The allow-list and the cap refuse one with 409."""
    name = _lasting_name(site, subscriber)
    with site.refusing(409):
        return Entry.of(site, site.bans.ban(name, actor=actor, **dict(request or BanRequest())))


@router.delete("/bans/{subscriber}", status_code=204)
def lift_ban(site: Here, actor: Actor, subscriber: Imsi) -> None:
    """Lift a ban. The same incident will not bring it back."""
    if not site.bans.lift(_lasting_name(site, subscriber), actor=actor):
        raise ProblemError(404, "That subscriber is not banned.")


@router.get("/allowed")
def allowed(site: Here) -> list[Entry]:
    """Those who are never banned. The setting `response.allow` comes on top."""
    return [Entry.of(site, it) for it in site.bans.allowed()]


@router.put("/allowed/{subscriber}")
def allow(site: Here, actor: Actor, subscriber: Imsi, grounds: Grounds | None = None) -> Entry:
    """Put a subscriber on the allow-list, and lift its ban."""
    name = _lasting_name(site, subscriber)
    return Entry.of(site, site.bans.allow(name, actor=actor, **dict(grounds or Grounds())))


@router.delete("/allowed/{subscriber}", status_code=204)
def disallow(site: Here, actor: Actor, subscriber: Imsi) -> None:
    """Take a subscriber off the allow-list."""
    name = _lasting_name(site, subscriber)
    with site.refusing(409):
        if not site.bans.disallow(name, actor=actor):
            raise ProblemError(404, "That subscriber is not on the allow-list.")


@router.get("/audit")
def audit(
    site: Here,
    subject: Annotated[Text | None, Query(description="A subscriber or an incident's id.")] = None,
    before: Annotated[int | None, Query(ge=0, le=FOREVER, description="A line's number.")] = None,
    limit: Limit = 100,
) -> list[AuditLine]:
    """Every ban, refusal, allowance and mark, the newest first."""
    lines = site.store.decisions.audit(
        subject and site.name_of(subject), before=FOREVER if before is None else before, limit=limit
    )
    named = (line._replace(subject=site.name_of(line.subject)) for line in lines)
    return [AuditLine(**line._asdict()) for line in named]


def _lasting_name(site: Site, subscriber: str) -> str:
    with site.refusing(400):
        return site.bans.name(subscriber)
