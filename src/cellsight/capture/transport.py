"""The capture stages in a row: packets in, the payloads of each transport out."""

from typing import NamedTuple

import numpy as np

from cellsight.capture.batch import PACKET, SECOND, Batch, in_order, select
from cellsight.capture.fragments import Fragments, as_packets
from cellsight.capture.http import Http
from cellsight.capture.layers import FRAGMENT, UDP, Layers
from cellsight.capture.sctp import Sctp
from cellsight.capture.tally import new_tally
from cellsight.capture.tcp import Tcp
from cellsight.kernels import Ints

MAX_STEP_BACK = 60 * SECOND
"""Time that goes back further is a new recording or a reset clock, and counts as no step."""
MAX_STEP_FORWARD = 86_400 * SECOND
"""Longer than any state lives, and short enough that wild timestamps cannot overflow the clock."""

_NO_PACKETS = Batch(np.empty(0, np.uint8), np.empty(0, PACKET))


class Payloads(NamedTuple):
    packets: Batch
    sctp: Batch
    udp: Batch
    http: Batch
    clock: int
    """How far the event clock has come."""


class Transport:
    def __init__(self) -> None:
        self.tally = new_tally()
        self.packets = 0
        self._time = self._elapsed = self._clock = 0
        self._layers = Layers()
        self._fragments = Fragments(by_offset=True)
        self._sctp = Sctp()
        self._tcp = Tcp()
        self._http = Http()

    def feed(self, packets: Batch, *, ended: bool = False) -> Payloads:
        orders = np.arange(self.packets, self.packets + len(packets.rows))
        self.packets += len(orders)
        clocks = self._advance(packets.rows["time"])
        units = self._defragment(self._layers.feed(packets, clocks, orders, self.tally))
        return Payloads(
            packets,
            self._sctp.feed(units, self.tally),
            Batch(units.data, select(units.rows, units.rows["protocol"] == UDP)),
            self._http.feed(self._tcp.feed(units, self.tally, ended=ended), self.tally),
            self._clock,
        )

    def wait_until(self, time: int) -> Payloads:
        """Let the clock run on to `time`, although no packet has come."""
        self._advance(np.array([time]))
        return self.feed(_NO_PACKETS)

    def finish(self) -> Payloads:
        """What was still held back when the capture ended."""
        self._fragments.finish(self.tally)
        self._sctp.fragments.finish(self.tally)
        return self.feed(_NO_PACKETS, ended=True)

    def _advance(self, times: Ints) -> Ints:
        steps = np.minimum(np.diff(times, prepend=self._time), MAX_STEP_FORWARD)
        steps[steps < -MAX_STEP_BACK] = 0
        elapsed = self._elapsed + np.cumsum(steps)
        clocks: Ints = np.maximum.accumulate(np.maximum(elapsed, self._clock))
        if len(times):
            self._time, self._elapsed, self._clock = times[-1], elapsed[-1], int(clocks[-1])
        return clocks

    def _defragment(self, units: Batch) -> Batch:
        # A second round finds the fragments that were inside a fragmented tunnel.
        while (is_piece := units.rows["flags"] & FRAGMENT != 0).any():
            pieces = Batch(units.data, select(units.rows, is_piece))
            datagrams = self._fragments.feed(pieces, self.tally)
            clocks, orders = datagrams.rows["clock"].copy(), datagrams.rows["order"].copy()
            inner = self._layers.feed(as_packets(datagrams), clocks, orders, new_tally())
            units = in_order([Batch(units.data, select(units.rows, ~is_piece)), inner])
        return units
