"""What an operator's tools see of a running process: its log, and Prometheus metrics."""

import json
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cellsight.errors import InputError
from cellsight.live.sources.health import Health
from cellsight.settings import Metrics as Address


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{datetime.fromtimestamp(record.created, UTC):%FT%T.%fZ}",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(line | getattr(record, "facts", {}))


def log_as_json() -> None:
    """One object a line. A record's `facts`, given as an `extra`, become keys of their own."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.getLogger("cellsight").handlers = [handler]


class Metrics:
    def __init__(self) -> None:
        self.healths: Callable[[], list[Health]] = list
        self.procedures = self.late = self.verdicts = self.open_incidents = 0
        self.alerts = Counter[tuple[str, str, str]]()
        self.behind: dict[int, int] = {}
        self.outlets: Collector | None = None

    def collect(self) -> Iterator[Metric]:
        for name, value, meaning in (
            ("procedures", self.procedures, "Procedures that were passed on."),
            ("late_procedures", self.late, "Those of them that came after their allowance."),
            ("verdicts", self.verdicts, "Radio records that were classified."),
        ):
            yield CounterMetricFamily(f"cellsight_{name}", meaning, value)
        yield GaugeMetricFamily("cellsight_open_incidents", "Not yet closed.", self.open_incidents)
        alerts = _family(CounterMetricFamily, "alerts", "Stored.", "event", "kind", "behaviour")
        for labels, count in list(self.alerts.items()):
            alerts.add_metric(labels, count)
        behind = _family(GaugeMetricFamily, "kafka_lag_messages", "Not yet read.", "partition")
        for partition, count in list(self.behind.items()):
            behind.add_metric([str(partition)], count)
        yield from (alerts, behind, *self._of_sources())
        yield from self.outlets.collect() if self.outlets else ()

    def _of_sources(self) -> Iterator[Metric]:
        records = _family(CounterMetricFamily, "source_records", "Packets or rows read.", "source")
        lost = _family(
            CounterMetricFamily, "source_losses", "Dropped or unread.", "source", "cause"
        )
        lag = _family(GaugeMetricFamily, "source_lag_seconds", "Its newest record's age.", "source")
        quiet = _family(GaugeMetricFamily, "source_quiet_seconds", "Since it gave any.", "source")
        for health in self.healths():
            records.add_metric([health.name], health.records)
            quiet.add_metric([health.name], health.quiet_s())
            if health.latest is not None:
                lag.add_metric([health.name], time.time() - health.latest / 1e6)
            for cause, count in health.all_losses().items():
                lost.add_metric([health.name, cause], count)
        yield from (records, lost, lag, quiet)

    @contextmanager
    def served_at(self, address: Address) -> Iterator[None]:
        if address.port is None:
            yield
            return
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            server, _ = start_http_server(address.port, address.host, registry)
        except OSError as error:
            where = f"{address.host}:{address.port}"
            raise InputError(where, f"cannot serve metrics: {error.strerror}") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, *labels: str
) -> CounterMetricFamily | GaugeMetricFamily:
    return kind(f"cellsight_{name}", meaning, labels=labels)
