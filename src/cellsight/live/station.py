"""What any `watch` keeps going: its data folder, outlets, models and metrics."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

import polars as pl

from cellsight.files import report_losses
from cellsight.live.misuse.watching import AssignedFile, Lookout
from cellsight.live.models import InForce
from cellsight.live.monitoring import Metrics
from cellsight.live.notices import silence_alerts
from cellsight.live.outlets import Outlets
from cellsight.live.slicing import Slicing
from cellsight.live.sources.health import Health
from cellsight.pseudonyms import without_numbers
from cellsight.settings import Settings
from cellsight.store import Store
from cellsight.store.alerts_file import AlertsFile
from cellsight.store.database import open_private
from cellsight.tables import TableOptions
from cellsight.tables.writing import to_json_lines

_DAY_S = 86_400
_LOGGED_ALERTS = 20
"""Of one batch. A storm of thousands would bury the rest of the log."""

_log = logging.getLogger(__name__)


class Every:
    """True once in so many seconds, and the first time unless `wait`."""

    def __init__(self, seconds: float, *, wait: bool = False) -> None:
        self._seconds = seconds
        self._next = time.monotonic() + seconds * wait

    def __call__(self) -> bool:
        if is_due := time.monotonic() >= self._next:
            self._next = time.monotonic() + self._seconds
        return is_due


class Station:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        options = TableOptions.of(settings)
        assigned = settings.assigned
        self._assigned = AssignedFile(assigned, settings.sources, options) if assigned else None
        self.raise_misuse: Callable[[pl.DataFrame], object] = self.publish
        """A worker sends these alerts to its cluster, and hears of them from there."""
        self.store = Store(settings.data_folder(), create=True)
        self.store.check_key(options.pseudonyms)
        self.models = InForce(self.store, settings)
        self.metrics = Metrics()
        self.outlets = self.metrics.outlets = Outlets(self.store, settings, self.models["storms"])
        self._alerts_file = settings.alerts and AlertsFile(
            self.store, settings.alerts, settings.alert_format
        )
        self._slicings: list[Slicing] = []
        self._verdicts_lock = Lock()
        self._append_verdicts(b"")
        self._is_time_to_expire = Every(min(600, settings.retention_days * _DAY_S / 4))
        self._is_time_to_warn = Every(600, wait=True)

    def publish(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """Store alerts and send them on. Gives those that were news."""
        news = self.store.incidents.record(alerts) if len(alerts) else alerts
        if len(news):
            self._catch_up()
            self.metrics.alerts.update(news.select("event", "kind", "behaviour").iter_rows())
            # No IMSI: a log is kept longer, and read more widely, than the data folder.
            opened = news.filter(event="opened").select("id", "kind", "behaviour", "severity")
            for facts in opened.head(_LOGGED_ALERTS).iter_rows(named=True):
                _log.info("Incident %(id)s: %(behaviour)s", facts, extra={"facts": facts})
        return news

    def keep_dead_letter(self, source: str, place: str, reason: str, content: bytes | None) -> None:
        self.store.keep_dead_letter(source, place, reason, content)
        if content is None:
            _log.warning("%s: %s", source, without_numbers(reason))

    @contextmanager
    def slicing(self, source: str) -> Iterator[Slicing]:
        assigned = self._assigned
        lookout = Lookout(source, assigned, self.store, self.raise_misuse) if assigned else None
        slicing = Slicing(source, self.store, lambda: self.models["slices"], self._emit, lookout)
        self._slicings.append(slicing)
        try:
            yield slicing
            slicing.finish()
        finally:
            self._slicings.remove(slicing)

    def silences(self, healths: list[Health]) -> pl.DataFrame:
        quiet_s = {health.name: health.quiet_s() for health in healths}
        heard = {health.name for health in healths if health.records or health.has_ended}
        still_open = self.store.incidents.still_open()
        return silence_alerts(quiet_s, heard, self.settings.silence_s, still_open)

    def keep_house(self, healths: list[Health]) -> None:
        """For about once a second."""
        for slicing in list(self._slicings):
            slicing.save()
        self.models.refresh()
        if self._assigned:
            self._assigned.refresh()
        self._catch_up()
        self.metrics.open_incidents = self.store.incidents.count_open()
        with self.store.database.writing():
            for it in healths:
                is_silent = it.quiet_s() >= self.settings.silence_s
                state = "ended" if it.has_ended else "silent" if is_silent else "flowing"
                self.store.report_source(it.name, state, it.records, it.latest, it.all_losses())
        if self._is_time_to_expire():
            self.store.expire(self.settings.retention_days * _DAY_S)
        if self._is_time_to_warn():
            self.warn_of_losses(healths)

    def warn_of_losses(self, healths: list[Health]) -> None:
        for health in healths:
            report_losses(health.name, health.all_losses())
        if self.metrics.late:
            _log.warning(
                "%s procedures came later than lateness_s allows", f"{self.metrics.late:,}"
            )

    def _catch_up(self) -> None:
        self.outlets.stir()
        if self._alerts_file:
            self._alerts_file.catch_up()

    def _emit(self, source: str, verdicts: pl.DataFrame) -> None:
        self.metrics.verdicts += len(verdicts)
        if self.settings.verdicts:
            self._append_verdicts(to_json_lines(verdicts.with_columns(source=pl.lit(source))))

    def _append_verdicts(self, lines: bytes) -> None:
        if path := self.settings.verdicts:
            with (
                self._verdicts_lock,
                self.store.database.explaining(),
                open_private(path, "ab") as file,
            ):
                file.write(lines)
