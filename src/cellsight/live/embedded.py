"""`watch` in one process, with no server."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from math import inf
from pathlib import Path
from threading import Event

import polars as pl

from cellsight.errors import InputError
from cellsight.live.detection import STREAM, Detection
from cellsight.live.pacing import paced
from cellsight.live.sources.feeds import Surroundings
from cellsight.live.station import Every, Station
from cellsight.live.tap import Tap
from cellsight.store.database import open_private

_log = logging.getLogger(__name__)


def run(station: Station, stop: Event) -> None:
    """Until the sources end, or until `stop` is set."""
    settings, store = station.settings, station.store

    def take_radio(source: str, batches: Iterator[pl.DataFrame]) -> None:
        with station.slicing(source) as slicing:
            for records in paced(batches, settings.speed, stop) if settings.speed else batches:
                slicing.feed(records)
            if not stop.is_set():
                slicing.end()

    with ExitStack() as stack:
        stack.enter_context(_alone_in(store.database.folder))
        stack.enter_context(station.outlets.running())
        station.outlets.lead()
        around = Surroundings(settings, take_radio, station.keep_dead_letter, stop)
        stack.callback(stop.set)
        detection = Detection(station)
        tap = stack.enter_context(closing(Tap(around, store)))
        station.metrics.healths = lambda: tap.healths
        _log.info("Watching %s.", ", ".join(health.name for health in tap.healths))

        is_second, is_checkpoint = Every(1), Every(settings.checkpoint_s, wait=True)
        while not (stop.is_set() or (tap.has_ended and settings.exit_at_end)):
            for stretch in tap.poll():
                detection.take(stretch)
            station.metrics.late = tap.late
            if tap.has_ended and not stop.is_set():
                detection.finish()
                tap.confirm(inf)
            if is_second():
                station.keep_house(tap.healths)
                station.publish(station.silences(tap.healths))
                store.procedures.gather(STREAM)
                tap.confirm(stretch.through)
            if is_checkpoint():
                detection.checkpoint()

        for stretch in tap.drain():
            detection.take(stretch)
        detection.checkpoint()
        tap.close()
        station.keep_house(tap.healths)
        station.publish(station.silences(tap.healths))
        store.procedures.gather(STREAM, everything=True)
        station.warn_of_losses(tap.healths)
        if detection.repeats:
            count = f"{detection.repeats:,}"
            _log.info("%s procedures were in the data folder already, and were passed over.", count)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with open_private(folder / "watch.lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(folder, "is in use by another `watch`: give each its own") from None
        yield
