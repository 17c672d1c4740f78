"""What operators and the response have decided, and the audit trail of it.

Of two decisions about one thing the later stands, in whatever order they arrive. That is what lets
a compacted topic carry them between the data folders of a cluster.
"""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from cellsight.epoch import from_us
from cellsight.store.database import Database

Kind = Literal["ban", "allow", "mark", "enforced", "place"]
"""`enforced` is what the hook has carried out, and `place` how far an outlet has come."""

FOREVER = 2**63 - 1
BEGUN = "ban begun"
"""An `enforced` whose command has not yet ended well."""
MAX_AUDIT_LINES = 1_000_000
"""About 150 MB. Retention ends a line's life long before this, unless a hook fails for months."""

_OBSOLETE = "(ends_at < ? OR kind IN ('mark', 'place') AND made_at < ?) AND is_shared = ?"


def now_us() -> int:
    return time.time_ns() // 1000


def to_datetime(time_us: int) -> datetime | None:
    return None if time_us == FOREVER else from_us(time_us)


class Decision(NamedTuple):
    kind: Kind
    subject: str
    """A subscriber, an incident's id or an outlet."""
    value: str
    incident: str | None = None
    reason: str = ""
    actor: str = ""
    made_at: int = 0
    ends_at: int = FOREVER


class AuditLine(NamedTuple):
    number: int
    time: int
    action: str
    subject: str
    incident: str | None
    actor: str
    reason: str


_COLUMNS = ", ".join(Decision._fields)


class Decisions:
    def __init__(self, database: Database) -> None:
        self.database = database

    def make(self, decision: Decision) -> Decision:
        """It replaces the one before, also if that came from a machine whose clock is ahead."""
        with self.database.writing():
            before = self.last(decision.kind, decision.subject)
            decision = decision._replace(made_at=max(now_us(), before.made_at + 1 if before else 0))
            self._put(decision, is_shared=False)
        return decision

    def last(self, kind: Kind, subject: str) -> Decision | None:
        """Whether or not it has ended."""
        return next(iter(self._where("kind = ? AND subject = ?", kind, subject)), None)

    def get(self, kind: Kind, subject: str) -> Decision | None:
        found = self.last(kind, subject)
        return found if found and found.ends_at > now_us() else None

    def in_force(self, kind: Kind) -> list[Decision]:
        return self._where("kind = ? AND ends_at > ? ORDER BY made_at", kind, now_us())

    def note(
        self, action: str, subject: str, incident: str | None, actor: str, reason: str
    ) -> None:
        """Add to the audit trail what changed no decision, such as a refusal."""
        self._audit(now_us(), action, subject, incident, actor, reason)

    def audit(
        self, subject: str | None = None, *, before: int = FOREVER, limit: int = 1000
    ) -> list[AuditLine]:
        """The newest lines first. `before` is a line's number, for paging."""
        about = "subject = ?" if subject else "? IS NULL"
        rows = self.database.query(
            f"SELECT * FROM audit WHERE {about} AND number < ? ORDER BY number DESC LIMIT ?",
            *(subject or None, before, limit),
        )
        return [AuditLine(*row) for row in rows]

    def unshared(self) -> list[Decision]:
        """Those that a cluster's topic does not have yet."""
        return self._where("NOT is_shared")

    def share_again(self) -> None:
        """For a topic that is new, and so has none of them."""
        with self.database.writing() as db:
            db.execute("UPDATE decisions SET is_shared = 0")

    def merge(self, shared: Iterable[Decision]) -> None:
        """Take in what the topic has, this folder's own decisions included."""
        with self.database.writing() as db:
            for decision in shared:
                known = self.last(decision.kind, decision.subject)
                if known == decision:
                    query = "UPDATE decisions SET is_shared = 1 WHERE kind = ? AND subject = ?"
                    db.execute(query, decision[:2])
                elif known is None or _rank(known) < _rank(decision):
                    self._put(decision, is_shared=True)
                else:
                    # Compaction keeps the last message, which is now not the latest decision.
                    query = "UPDATE decisions SET is_shared = 0 WHERE kind = ? AND subject = ?"
                    db.execute(query, decision[:2])

    def expire(self, before_s: float, *, shared: bool = False) -> list[Decision]:
        """Delete what has been over since then. Shared ones wait for whoever tells the topic."""
        before = int(before_s * 1e6)
        with self.database.writing() as db:
            db.execute("DELETE FROM audit WHERE time < ?", (before,))
            obsolete = self._where(_OBSOLETE, before, before, shared)
            db.execute(f"DELETE FROM decisions WHERE {_OBSOLETE}", (before, before, shared))
        return obsolete

    def _where(self, condition: str, *parameters: object) -> list[Decision]:
        query = f"SELECT {_COLUMNS} FROM decisions WHERE {condition}"
        return [Decision(*row) for row in self.database.query(query, *parameters)]

    def _put(self, it: Decision, *, is_shared: bool) -> None:
        with self.database.writing() as db:
            db.execute(
                "REPLACE INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*it, is_shared)
            )
            if it.kind != "place":
                self._audit(it.made_at, it.value, it.subject, it.incident, it.actor, it.reason)

    def _audit(self, *values: object) -> None:
        with self.database.writing() as db:
            db.execute("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
            db.execute(
                "DELETE FROM audit WHERE number <= last_insert_rowid() - ?", (MAX_AUDIT_LINES,)
            )


def _rank(decision: Decision) -> tuple[int, str]:
    return decision.made_at, repr(decision)
