"""The block-list and the allow-list. Whoever asks for a ban, it passes the same guards here."""

import re
from collections.abc import Iterable

import polars as pl

from cellsight.errors import InputError
from cellsight.pseudonyms import PSEUDONYM, Pseudonyms
from cellsight.settings import Settings
from cellsight.store.decisions import FOREVER, AuditLine, Decision, Kind, now_us, to_datetime
from cellsight.store.folder import Store

BANNED = "banned"
DRY_RUN = "would ban"
MAX_BAN_S = 366 * 86_400
"""Every ban ends. For longer than this, bar the subscription in the core."""

_IMSI = re.compile(r"[0-9]{5,15}")
_TIME = pl.Datetime("us", "UTC")
_TABLE = {
    "subscriber": pl.String(),
    "state": pl.String(),
    "since": _TIME,
    "until": _TIME,
    "incident": pl.String(),
    "actor": pl.String(),
    "reason": pl.String(),
}


def is_name(subscriber: str) -> bool:
    """Whether it lasts, and is safe as a command's argument: an IMSI or a pseudonym."""
    return bool(_IMSI.fullmatch(subscriber) or re.fullmatch(PSEUDONYM, subscriber))


def ban_table(decisions: Iterable[Decision]) -> pl.DataFrame:
    """Bans or allowances, as the block-list's file and the command line show them."""
    rows = [
        (it.subject, it.value, *map(to_datetime, it[-2:]), it.incident, it.actor, it.reason)
        for it in decisions
    ]
    return pl.DataFrame(rows, _TABLE, orient="row")


class Bans:
    """A refusal is an `InputError`. A subscriber is an IMSI or, with a key, also its pseudonym."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._decisions, self._response = store, store.decisions, settings.response
        self._state = BANNED if self._response.enabled else DRY_RUN
        self._pseudonyms = Pseudonyms.of(settings)
        if self._pseudonyms:
            store.check_key(self._pseudonyms)
        self._always_allowed = set(map(self.name, self._response.allow))

    def name(self, subscriber: str) -> str:
        """What this data folder calls a subscriber."""
        subscriber = subscriber.strip().removeprefix("imsi-")
        if re.fullmatch(PSEUDONYM, subscriber):
            return subscriber
        if not _IMSI.fullmatch(subscriber):
            raise InputError("subscriber", "must be an IMSI: any other handle may pass to another")
        if self._pseudonyms:
            return self._pseudonyms.name(subscriber)
        if self._store.has_pseudonyms():
            raise InputError("subscriber", "is an IMSI, and the data has pseudonyms: give the key")
        return subscriber

    def listed(self) -> list[Decision]:
        """Bans that have not ended, with those of a dry run. `value` tells which."""
        allowed = self._always_allowed | {it.subject for it in self.allowed()}
        return [it for it in self._decisions.in_force("ban") if it.subject not in allowed]

    def blocked(self) -> list[Decision]:
        """What the file, Redis and the hook are given: nothing until the response is on."""
        return [it for it in self.listed() if it.value == BANNED] if self._response.enabled else []

    def allowed(self) -> list[Decision]:
        """Those that operators have added. The setting `response.allow` comes on top."""
        return self._decisions.in_force("allow")

    def is_allowed(self, subscriber: str) -> bool:
        name = self.name(subscriber)
        return name in self._always_allowed or bool(self._decisions.get("allow", name))

    def ban(
        self,
        subscriber: str,
        *,
        actor: str,
        seconds: float | None = None,
        incident: str | None = None,
        reason: str = "",
    ) -> Decision:
        """Begin or renew a ban. While the response is off, it is only noted as a dry run."""
        name, seconds = self.name(subscriber), self._response.ban_s if seconds is None else seconds
        if not 0 < seconds <= MAX_BAN_S:
            raise InputError("a ban", "must last for more than 0 seconds, and a year at most")
        with self._store.database.writing():
            if not (refusal := self.refusal(name)):
                ends_at = now_us() + int(seconds * 1e6)
                reason = f"{reason}, " * bool(reason) + f"until {to_datetime(ends_at):%FT%TZ}"
                ban = Decision("ban", name, self._state, incident, reason, actor, ends_at=ends_at)
                return self._decisions.make(ban)
            self._decisions.note("refused", name, incident, actor, refusal)
        raise InputError(name, f"is not banned: {refusal}")

    def lift(self, subscriber: str, *, actor: str, reason: str = "") -> bool:
        """Gives whether there was a ban. The same incident will not bring it back."""
        return self._end("ban", self.name(subscriber), "lifted", actor, reason)

    def allow(
        self, subscriber: str, *, actor: str, incident: str | None = None, reason: str = ""
    ) -> Decision:
        """Never ban this subscriber, and lift its ban if it has one."""
        name = self.name(subscriber)
        with self._store.database.writing():
            self.lift(name, actor=actor, reason="put on the allow-list")
            allowance = Decision("allow", name, "allowed", incident, reason, actor, ends_at=FOREVER)
            return self._decisions.make(allowance)

    def disallow(self, subscriber: str, *, actor: str, reason: str = "") -> bool:
        """Gives whether the subscriber was on the allow-list."""
        if (name := self.name(subscriber)) in self._always_allowed:
            raise InputError(name, "is allowed by the setting response.allow: take it out there")
        return self._end("allow", name, "disallowed", actor, reason)

    def audit(self, subscriber: str | None, limit: int) -> pl.DataFrame:
        """The newest lines of the audit trail, oldest first."""
        lines = self._decisions.audit(subscriber and self.name(subscriber), limit=limit)
        schema = dict.fromkeys(AuditLine._fields[1:], pl.String) | {"time": pl.Int64}
        rows = pl.DataFrame([line[1:] for line in reversed(lines)], schema, orient="row")
        return rows.cast({"time": _TIME})

    def refusal(self, name: str) -> str | None:
        """Why a ban would be refused now, if it would."""
        if self.is_allowed(name):
            return "it is on the allow-list"
        if not (self._pseudonyms or _IMSI.fullmatch(name)):
            allowed = [*self._always_allowed, *(it.subject for it in self.allowed())]
            if any(map(_IMSI.fullmatch, allowed)):
                return "without the pseudonym key, it cannot be checked against the allow-list"
        current = self._decisions.get("ban", name)
        if current and current.value == BANNED and self._state == DRY_RUN:
            return "a dry run does not replace its real ban"
        ((others,),) = self._store.database.query(
            "SELECT count(*) FROM decisions "
            "WHERE kind = 'ban' AND ends_at > ? AND value = ? AND subject != ?",
            *(now_us(), self._state, name),
        )
        if others >= self._response.max_bans:
            return f"the cap of {self._response.max_bans:,} bans is reached"
        return None

    def _end(self, kind: Kind, name: str, value: str, actor: str, reason: str) -> bool:
        with self._store.database.writing():
            if current := self._decisions.get(kind, name):
                ended = current._replace(value=value, reason=reason, actor=actor, ends_at=now_us())
                self._decisions.make(ended)
        return bool(current)
