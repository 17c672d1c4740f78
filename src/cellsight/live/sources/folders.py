"""A folder that files are dropped into, or that a capture rotates through."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cellsight.errors import InputError
from cellsight.live.sources.feeds import Feed, Surroundings, can_grow, open_file
from cellsight.live.sources.health import Health

MAX_OPEN_FILES = 8
"""Files that are read at once, to be merged by time. Each holds a few blocks of memory."""

SETTLE_S = 3
"""A file is whole once it has not changed for this long, if it cannot grow or is not the newest."""

_SCAN_EVERY_S = 0.5
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
_DECIDED_US = 60_000_000
"""After its last packet, all that a file began has settled."""

Signature = list[int]
"""A file's time of change and its size. A file whose signature changes is read again."""


class Folder:
    """`done` names the files that an earlier run has dealt with, with their signatures."""

    def __init__(
        self, path: Path, health: Health, around: Surroundings, done: dict[str, Signature]
    ) -> None:
        self.path, self.health, self.done = path, health, done
        self._around, self._shown = around, around.options.shown
        self._files: dict[str, Signature] = {}
        self._open: dict[str, Feed] = {}
        self._read: dict[str, tuple[Signature | None, int | None]] = {}
        self._finished_as: dict[str, Signature | None] = {}
        self._scanned_at = -_SCAN_EVERY_S

    @property
    def has_ended(self) -> bool:
        return self._around.settings.exit_at_end and not (self._open or self._unread())

    def new_feeds(self) -> Iterator[Feed]:
        is_stale = time.monotonic() - self._scanned_at >= _SCAN_EVERY_S
        if is_stale and not (self._around.settings.exit_at_end and self._files):
            self._scan()
        ended = {name: feed for name, feed in self._open.items() if feed.has_ended}
        for name, feed in ended.items():
            self._close(name, feed)
        if is_stale or ended:
            for name in self._unread()[: MAX_OPEN_FILES - len(self._open)]:
                with suppress(FileNotFoundError):
                    yield from self._start(name)

    def confirm(self, through_us: float) -> bool:
        """All up to that event time is safe. Gives whether more files are now `done`."""
        safe = [n for n, (_, last) in self._read.items() if (last or 0) + _DECIDED_US <= through_us]
        radio = [name for name, (_, last) in self._read.items() if last is None]
        for name in {*safe, *radio}:
            if signature := self._read.pop(name)[0]:
                self.done[self._shown(name)] = signature
        return bool(safe or radio)

    def _scan(self) -> None:
        self._scanned_at = time.monotonic()
        names = (f.name for f in self.path.iterdir() if not f.name.endswith(_UNFINISHED))
        signatures = ((self._signature(name), name) for name in names if name[0] != ".")
        self._files = {
            name: it for it, name in sorted(pair for pair in signatures if pair[0]) if it
        }
        present = set(map(self._shown, self._files))
        self.done = {name: it for name, it in self.done.items() if name in present}

    def _signature(self, name: str) -> Signature | None:
        with suppress(FileNotFoundError):
            if (path := self.path / name).is_file() and (stat := path.stat()).st_size:
                return [stat.st_mtime_ns, stat.st_size]
        return None

    def _unread(self) -> list[str]:
        return [
            name
            for name, signature in self._files.items()
            if name not in self._open
            and signature != self.done.get(self._shown(name))
            and signature != self._read.get(name, [None])[0]
        ]

    def _start(self, name: str) -> Iterator[Feed]:
        path, is_finished = self.path / name, partial(self._is_finished, name)
        signature = self._files[name]
        is_whole = self._around.settings.exit_at_end
        try:
            is_followed = not is_whole and can_grow(path) and not is_finished()
        except PermissionError:
            is_followed, is_whole = False, True  # its feed will say why it cannot be read
        if is_whole or is_followed or _age_s(signature) >= SETTLE_S:
            self._finished_as[name] = signature
            feed = open_file(path, self.health, self._around, is_finished if is_followed else None)
            yield self._open.setdefault(name, feed)

    def _is_finished(self, name: str) -> bool:
        signature = self._finished_as[name] = self._signature(name)
        is_newest = name == next(reversed(self._files), None)
        return signature is None or (not is_newest and _age_s(signature) >= SETTLE_S)

    def _close(self, name: str, feed: Feed) -> None:
        error = feed.error
        if isinstance(error, InputError) and self._shown(error.subject) == feed.source.name:
            feed.reject("the whole file", error.cause)
        elif error:
            raise error
        del self._open[name]
        signature = self._finished_as.pop(name)
        self._read[name] = signature, feed.latest
        self._files = self._files | {name: signature} if signature else self._files


def _age_s(signature: Signature) -> float:
    return abs(time.time() - signature[0] / 1e9)
