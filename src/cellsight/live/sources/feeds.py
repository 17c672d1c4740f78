"""One input, read on its own thread. What it gives waits in a short queue, which slows it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any

import polars as pl

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.live.ordering import Lane
from cellsight.live.sources import interface
from cellsight.live.sources.contents import Contents, Kind, read_contents
from cellsight.live.sources.health import Health, Reject
from cellsight.live.sources.streams import Stream, follow
from cellsight.radio.formats import read_records
from cellsight.settings import Settings
from cellsight.tables import TableOptions

_WHOLE_FILE_MAGICS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"BZh", b"PAR1", b"PK\x03\x04")
"""Compressed files, Parquet and workbooks, which cannot be followed as they grow."""

_CLOSING_S = 2

_log = logging.getLogger(__name__)


@dataclass
class Surroundings:
    """What all feeds of one process share."""

    settings: Settings
    take_radio: Callable[[str, Iterator[pl.DataFrame]], None]
    """Takes all of a source's radio records, on the source's thread, so that none waits."""
    reject: Reject
    stop: Event
    stirred: Event = field(default_factory=Event)
    """Set whenever a feed has something new."""

    def __post_init__(self) -> None:
        self.options = TableOptions.of(self.settings)


class Feed:
    def __init__(
        self,
        source: Source,
        health: Health,
        around: Surroundings,
        read: Callable[[], Contents] | None = None,
        *,
        can_be_reread: bool,
    ) -> None:
        self.source, self.health, self.can_be_reread = source, health, can_be_reread
        source.name = around.options.shown(source.name)
        self.kind: Kind | None = None
        self.batches: Queue[Any] = Queue(maxsize=1)
        self.error: Exception | None = None
        self.latest: int | None = None
        self._has_read_all = False
        self._around = around
        read = read or partial(read_contents, source, around.options, self.reject)
        health.counters.append(source.losses)
        self._is_closed = False
        self._thread = Thread(target=self._run, args=[read], name=source.name, daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return self._has_read_all and self.batches.empty()

    def quiet_s(self) -> float:
        """For how long there has been nothing to take. Busy is not quiet."""
        since = getattr(self.source, "waiting_since", None)
        return time.monotonic() - since if since is not None and self.batches.empty() else 0.0

    def lane(self) -> Lane:
        return Lane(self.latest, self.quiet_s())

    def close(self) -> None:
        """Stop reading. A thread that is waiting for input is left to wait."""
        self._is_closed, deadline = True, time.monotonic() + _CLOSING_S
        while self._thread.is_alive() and not self.quiet_s() and time.monotonic() < deadline:
            with suppress(Empty):
                self.batches.get(timeout=0.01)

    def reject(self, place: str, reason: str, content: bytes | None = None) -> None:
        self.health.losses["records that went to the dead letters"] += 1
        self._around.reject(self.source.name, place, reason, content)

    def _run(self, read: Callable[[], Contents]) -> None:
        try:
            self.kind, batches = read()
            self._around.stirred.set()
            batches = takewhile(lambda _: not self._is_closed, filter(len, batches))
            if self.kind is Kind.RADIO:
                self._around.take_radio(self.source.name, map(self._heard, batches))
            for batch in batches:
                self.batches.put(batch)
                self._around.stirred.set()
        except Exception as error:  # noqa: BLE001 - the main thread raises it
            self.error = error
        finally:
            self.health.retire(self.source.losses)
            self._has_read_all = True
            self._around.stirred.set()

    def _heard(self, records: pl.DataFrame) -> pl.DataFrame:
        self.health.hear(len(records), records["time"].to_physical()[-1])
        return records


def can_grow(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(4).startswith(_WHOLE_FILE_MAGICS)


def open_file(
    path: Path, health: Health, around: Surroundings, is_finished: Callable[[], bool] | None
) -> Feed:
    """It is followed until `is_finished`. Without that, it is read as it stands."""
    source = Source(path)
    if is_finished:
        source = Stream(source.name, follow(path, is_finished), depth=2)
    return Feed(source, health, around, can_be_reread=True)


def open_feed(name: str, health: Health, around: Surroundings) -> Feed:
    """Any SOURCE but a folder."""
    path, settings, stop = Path(name), around.settings, around.stop
    if path.is_file():
        try:
            is_followed = not settings.exit_at_end and can_grow(path)
        except OSError as error:
            raise InputError(health.name, (error.strerror or "cannot be read").lower()) from None
        return open_file(path, health, around, (lambda: False) if is_followed else None)
    if name.startswith(("srsran+ws", "amarisoft+ws")):
        return _open_socket(name, health, around)
    if name == "-" or path.exists():
        pipe = Source(name)
        stream = Stream(pipe.name, pipe.pieces(1 << 16))
    elif interface.is_interface(name):
        stream = Stream(name, interface.capture(name, settings.capture_filter, health.losses, stop))
    elif _is_awaited(path, settings):
        _log.warning("%s: is not there yet, and is waited for", health.name)
        stream = Stream(name, _follow_once_there(path), depth=2)
        return Feed(stream, health, around, can_be_reread=True)
    else:
        raise InputError(health.name, "is no file, folder or network interface")
    return Feed(stream, health, around, can_be_reread=False)


def _is_awaited(path: Path, settings: Settings) -> bool:
    """After a reboot, a gNB that has yet to start its log must not leave the core unwatched."""
    is_in_a_folder = path.is_absolute() and path.parent.is_dir()
    return is_in_a_folder and len(settings.sources) > 1 and not settings.exit_at_end


def _follow_once_there(path: Path) -> Iterator[bytes]:
    while not path.exists():
        time.sleep(0.2)
    yield from follow(path, lambda: False)


def _open_socket(name: str, health: Health, around: Surroundings) -> Feed:
    from cellsight.live.sources import sockets

    vendor, _, url = name.partition("+")
    listen = partial(sockets.messages, url, stop=around.stop, once=around.settings.exit_at_end)
    if vendor == "srsran":
        source = Source(name)
        reports = listen(sockets.subscribe_to_metrics)
        frames: Iterator[pl.DataFrame] = (sockets.read_metrics(r, source.losses) for r in reports)
    else:
        source = Stream(name, listen(sockets.ask_for_logs), depth=8)
        frames = read_records(source, "log-get", around.options)
    return Feed(source, health, around, lambda: Contents(Kind.RADIO, frames), can_be_reread=False)
