"""Slice misuse in `watch`: the table as it now stands, and what an earlier run left open."""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from cellsight.capture.packets import is_capture
from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.learning import Model
from cellsight.live.misuse.assignments import read_assignments
from cellsight.live.misuse.episodes import QUIET_S, SLICE_MISUSE
from cellsight.live.misuse.finder import Finder, knows_mmtc
from cellsight.live.misuse.ties import find_assignments
from cellsight.store import Store
from cellsight.store.incidents import alert_table
from cellsight.storms.incidents import Alert
from cellsight.tables import TableOptions

MAX_RECALLED = 10_000
"""Of one source's incidents, the newest. A replay gives older ones again under their own ids."""

_EARLIER = """
    SELECT * FROM incidents WHERE behaviour = ? AND json_extract(evidence, '$.source') = ?
    ORDER BY detected_at DESC LIMIT ?
"""

_log = logging.getLogger(__name__)


class AssignedFile:
    """RNTIs come and go, so a table is read again whenever it changes.

    A capture is read once: with its logs it may take minutes, for which detection would stand.
    """

    def __init__(self, path: Path, sources: Iterable[str], options: TableOptions) -> None:
        self._path, self._options = path, options
        self._version, source = self._stamp(), Source(path)
        self.assignments = find_assignments(source, list(map(Source, sources)), options)
        self._is_capture, self._has_warned = is_capture(source.head), False

    def refresh(self) -> None:
        if (version := self._stamp()) == self._version:
            return
        self._version = version
        if not self._is_capture:
            try:
                self.assignments = read_assignments(Source(self._path), self._options)
            except InputError as error:
                _log.warning("%s; the slices stay assigned as they were", error)
        elif not self._has_warned:
            _log.warning("%s: has changed, but a capture assigns slices only once", self._path)
            self._has_warned = True

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


class Lookout:
    """Over one source."""

    def __init__(
        self, source: str, file: AssignedFile, store: Store, send: Callable[[pl.DataFrame], object]
    ) -> None:
        earlier = store.database.query(_EARLIER, SLICE_MISUSE, source, MAX_RECALLED)
        self._finder = Finder(source, file.assignments, earlier)
        self._file, self._send = file, send
        self._heard_at = time.monotonic()

    def feed(self, verdicts: pl.DataFrame, model: Model) -> None:
        self._finder.assignments = self._file.assignments
        self._finder.knows_mmtc = knows_mmtc(model)
        self._tell(self._finder.feed(verdicts))
        self._heard_at = time.monotonic()

    def rest(self) -> None:
        """A gNB with no UE logs nothing, so its own clock would never close an incident."""
        if time.monotonic() - self._heard_at > QUIET_S:
            self.finish()

    def finish(self) -> None:
        self._tell(self._finder.finish())

    def _tell(self, alerts: list[Alert]) -> None:
        if alerts:
            self._send(alert_table(alerts))
