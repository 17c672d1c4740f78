"""`watch` and `collect`, for Python. Their keywords are the settings in docs/configuration.md."""

import os
from threading import Event
from typing import Any

from cellsight.errors import InputError, needing_extra
from cellsight.live import embedded
from cellsight.live.station import Station
from cellsight.settings import Settings, load_settings

SourceName = str | os.PathLike[str]


def watch(
    *sources: SourceName,
    config: SourceName | None = None,
    stop: Event | None = None,
    **options: Any,
) -> None:
    """Watch sources, or a Kafka topic, until `stop` is set or, with `exit_at_end`, they end."""
    run_watch(
        load_settings(config, sources=[os.fspath(it) for it in sources] or None, **options), stop
    )


def collect(
    *sources: SourceName,
    to: str,
    config: SourceName | None = None,
    stop: Event | None = None,
    **options: Any,
) -> None:
    """Decode sources and send their records to a Kafka topic, for workers to `watch`."""
    settings = load_settings(config, sources=[os.fspath(it) for it in sources] or None, **options)
    run_collector(settings, to, stop)


def run_watch(settings: Settings, stop: Event | None) -> None:
    _require_sources(settings)
    run = embedded.run
    if topics := [name for name in settings.sources if name.startswith("kafka:")]:
        if len(settings.sources) > 1:
            raise InputError(topics[0], "must be a worker's only source: `collect` sends it others")
        with needing_extra("cluster"):
            from cellsight.live.cluster.worker import run
    station = Station(settings)
    with station.metrics.served_at(settings.metrics):
        run(station, stop or Event())


def run_collector(settings: Settings, to: str, stop: Event | None) -> None:
    _require_sources(settings)
    with needing_extra("cluster"):
        from cellsight.live.cluster import collector
    collector.run(settings, to, stop or Event())


def _require_sources(settings: Settings) -> None:
    if not settings.sources:
        raise InputError("SOURCE", "is needed, on the command line or in the configuration")
