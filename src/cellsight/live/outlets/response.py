"""Decides which alerts lead to a ban, and keeps the block-list's file."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cellsight import tables
from cellsight.errors import InputError
from cellsight.live.outlets.errands import Errand
from cellsight.live.outlets.places import Place
from cellsight.outputs.alerts import Message
from cellsight.settings import Response
from cellsight.store import Store
from cellsight.store.bans import BANNED, Bans, ban_table
from cellsight.store.database import open_private
from cellsight.store.decisions import Decision, now_us
from cellsight.storms.judging import offenders

ACTOR = "watch"

_log = logging.getLogger(__name__)


class Responder(Errand):
    def __init__(
        self,
        store: Store,
        bans: Bans,
        settings: Response,
        is_leading: Callable[[], bool],
        *,
        is_shared: bool,
    ) -> None:
        super().__init__("the response", is_leading)
        self._store, self._bans, self._settings = store, bans, settings
        self._place = Place(store, "response", is_shared=is_shared)
        self._written: list[Decision] | None = None
        self._has_passed_over = False
        self.listed: list[Decision] = []
        if settings.file:
            tables.check_output(settings.file)
            with store.database.explaining():
                open_private(settings.file, "ab").close()

    def take_turn(self) -> bool:
        is_leading = self.is_leading()
        self._place.follow()
        if alerts := self._place.next_alerts() if is_leading else []:
            offences = list(filter(_is_offence, (Message.parse(line) for _, line in alerts)))
            with self._store.database.writing():
                for alert in offences:
                    self._answer(alert)
                self._place.move_past(alerts)
        self.listed = self._bans.listed()
        for ban in self.listed if is_leading else ():
            if ban.actor == ACTOR and self._is_marked_false(ban.incident):
                self._bans.lift(ban.subject, actor=ACTOR, reason="its incident is marked false")
        if self._settings.file:
            self._write(self._settings.file)
        return bool(alerts)

    def _answer(self, alert: Message) -> None:
        assert alert.imsi
        if abs(now_us() / 1e6 - alert.last_seen.timestamp()) > self._settings.max_age_s:
            self._pass_over(alert)
            return
        with suppress(InputError):
            name = self._bans.name(alert.imsi)
            if self._is_settled(name, alert) or self._is_marked_false(alert.id):
                return
            # A refusal goes in the audit trail once for an incident, not once for each update.
            if alert.event == "opened" or not self._bans.refusal(name):
                self._bans.ban(name, actor=ACTOR, incident=alert.id, reason=alert.behaviour)

    def _is_settled(self, name: str, alert: Message) -> bool:
        if (last := self._store.decisions.last("ban", name)) is None:
            return False
        if last.ends_at > now_us():
            return last.value == BANNED or not self._settings.enabled
        if last.value == "lifted" and last.incident == alert.id:
            return True
        # What it did before its ban ended has been answered.
        is_answered = alert.last_seen.timestamp() * 1e6 <= last.ends_at
        return is_answered and (last.incident == alert.id or last.value == "lifted")

    def _is_marked_false(self, incident: str | None) -> bool:
        mark = self._store.decisions.get("mark", incident or "")
        return bool(mark and mark.value == "false")

    def _pass_over(self, alert: Message) -> None:
        """Said once: a recording may hold a hundred thousand."""
        if not self._has_passed_over:
            reason = "its incident, like any that is older than response.max_age_s, is not live"
            self._store.decisions.note("refused", alert.imsi or "", alert.id, ACTOR, reason)
            if self._settings.enabled:
                _log.warning("Incidents older than response.max_age_s ban nobody.")
        self._has_passed_over = True

    def _write(self, file: Path) -> None:
        if (blocked := self._bans.blocked()) != self._written or not file.exists():
            with self._store.database.explaining():
                open_private(file, "ab").close()
                tables.write_table(ban_table(blocked).drop("state"), file)
            self._written = blocked


def _is_offence(alert: Message) -> bool:
    """A closed one has stopped. One with no IMSI has only a handle, which may pass to another."""
    is_offender = alert.kind == "subscriber" and alert.behaviour in offenders.LOOPS
    # By itself, one that keeps failing may be the network's victim.
    is_offender &= alert.behaviour != offenders.REJECTED_RETRIES or bool(alert.storm)
    return is_offender and alert.event != "closed" and bool(alert.imsi)
