"""Has one worker, the judge, send the alerts and respond, and the others ready to take over."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from cellsight.live.cluster.decisions import DecisionExchange
from cellsight.live.cluster.kafka import StoppedError, Topics
from cellsight.live.station import Every, Station

_LEASE_S = 5
"""Half the time after which Kafka gives a silent worker's partitions to another."""
_DAY_S = 86_400


class Deputy:
    def __init__(self, station: Station, exchange: DecisionExchange) -> None:
        self._outlets, self._exchange = station.outlets, exchange
        self._retention_s = station.settings.retention_days * _DAY_S
        self._is_time_to_expire = Every(600, wait=True)
        self.is_in_charge = False

    def take_over(self) -> None:
        """It first learns how far the last judge came."""
        self._exchange.catch_up()
        self.is_in_charge = True

    def hand_over(self) -> None:
        if self.is_in_charge:
            self.is_in_charge = False
            self._outlets.stand_down()
            with suppress(StoppedError):
                self._exchange.flush()

    def keep_house(self) -> None:
        self._exchange.exchange()
        if self.is_in_charge:
            self._outlets.lead(_LEASE_S)
        if self._is_time_to_expire():
            self._exchange.expire(self._retention_s)


@contextmanager
def deputy(station: Station, topics: Topics) -> Iterator[Deputy]:
    settings = station.settings
    station.outlets.copy_bans_to(settings.response.redis or settings.cluster.redis, topics.group)
    with closing(DecisionExchange(topics, station.store)) as exchange:
        it = Deputy(station, exchange)
        try:
            with station.outlets.running():
                yield it
            it.hand_over()
        finally:
            # After an error, the partitions' revocation must not wait for brokers.
            it.is_in_charge = False
