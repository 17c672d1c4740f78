"""Runs the operator's command until what it has carried out agrees with the block-list."""

import logging
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from cellsight.errors import InputError
from cellsight.live.outlets.errands import Errand
from cellsight.outputs.receivers import pauses_s
from cellsight.settings import Response
from cellsight.store.bans import Bans
from cellsight.store.decisions import BEGUN, Decision, Decisions, now_us

ACTOR = "hook"

_log = logging.getLogger(__name__)


class Hook(Errand):
    def __init__(
        self, decisions: Decisions, bans: Bans, settings: Response, is_leading: Callable[[], bool]
    ) -> None:
        super().__init__("the hook", is_leading)
        self._decisions, self._bans, self._settings = decisions, bans, settings
        self._retries: dict[tuple[str, str], tuple[float, Iterator[float]]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        if not shutil.which(settings.command[0]):
            cause = "must be a list that starts with a program that can be run: no shell reads it"
            raise InputError("setting response.command", cause)

    def take_turn(self) -> bool:
        jobs = self._jobs() if self.is_leading() else {}
        self._retries = {job: retry for job, retry in self._retries.items() if job in jobs}
        self.waiting = len(jobs)
        # Those that have failed go last, and each waits by itself, so that none blocks another.
        for job in sorted(jobs, key=lambda job: self._retries.get(job, (0,))[0]):
            retry_at, pauses = self._retries.get(job, (0, pauses_s()))
            if retry_at > time.monotonic() or not self.may_go_on():
                break
            if failure := self._carry_out(job[0], jobs[job]):
                self._retries[job] = time.monotonic() + next(pauses), pauses
                self.failures += 1
                self._decisions.note(f"{job[0]} failed", job[1], jobs[job].incident, ACTOR, failure)
                _log.warning("The hook's %s failed, and will be run again: %s", job[0], failure)
            else:
                self.waiting -= 1
        return self.waiting < len(jobs)

    def hurry(self) -> None:
        self._retries = {}

    def kill(self) -> None:
        """End the command that is running, with all that it started."""
        if (process := self._process) and process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def _jobs(self) -> dict[tuple[str, str], Decision]:
        wanted = {ban.subject: ban for ban in self._bans.blocked()}
        enforced = {it.subject: it for it in self._decisions.in_force("enforced")}
        jobs = {("unban", name): it for name, it in enforced.items() if name not in wanted}
        for name, ban in wanted.items():
            # A ban's reason says when it ends, so a renewal is a difference too.
            if not (done := enforced.get(name)) or done.value == BEGUN or done.reason != ban.reason:
                jobs["ban", name] = ban
        return jobs

    def _carry_out(self, action: str, about: Decision) -> str | None:
        """Gives what went wrong, if anything."""
        record = Decision("enforced", about.subject, BEGUN, about.incident, about.reason, ACTOR)
        if action == "unban":
            failure = self._run_command(action, about.subject)
            record = record._replace(value="unban ran", reason="", ends_at=now_us())
        else:
            # Noted first: a command that was cut short may have done its work, and needs undoing.
            self._decisions.make(record)
            seconds = max(math.ceil((about.ends_at - now_us()) / 1e6), 1)
            failure = self._run_command(action, about.subject, str(seconds))
            record = record._replace(value="ban ran")
        if not failure:
            self._decisions.make(record)
        return failure

    def _run_command(self, *arguments: str) -> str | None:
        # Its output is not kept, and it gets none of our settings: either may hold secrets.
        try:
            process = self._process = subprocess.Popen(
                [*self._settings.command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={k: v for k, v in os.environ.items() if not k.upper().startswith("CELLSIGHT_")},
                start_new_session=True,
            )
        except OSError as error:
            return f"it cannot be run: {error.strerror}"
        try:
            status = process.wait(self._settings.timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            process.wait()
            return f"it was killed after {self._settings.timeout_s:g} s"
        return f"it ended with status {status}" if status else None
