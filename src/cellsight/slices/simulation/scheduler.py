"""A gNB's scheduler, slot by slot: grants, link adaptation, HARQ, buffer reports and padding.

Each UE has a link in each direction, and each link a queue of packets. UEs take turns to choose
first among a slot's resource blocks. A grant's PDCCH is logged with the block that it schedules.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cellsight.kernels import Ints, Row, Rows, helper, kernel
from cellsight.radio.rows import BLANK, DL, MAC, PDCCH, PDSCH, PUCCH, PUSCH, ROW, UL, UNKNOWN
from cellsight.slices.simulation.blocks import MCS_TABLES, block_bytes
from cellsight.slices.simulation.scenario import Run

FIRST_RNTI = 0x4601

_SLOTS_PER_BATCH = 2000
_ROWS_PER_UE_AND_SLOT = 9
"""Three for a block each way, and a PUCCH each for HARQ, a request and a channel report."""
_QUEUE_PACKETS = 1 << 14
_SPECIAL = 2
"""Beside DL and UL, an index into block sizes: the downlink part of a special slot."""
_ELEMENTS_PER_PRB = {DL: 132, UL: 144, _SPECIAL: 84}
_HARQ_PROCESSES, _HARQ_SLOTS, _MAX_RETX = 16, 8, 3
_REDUNDANCY_VERSIONS = np.array([0, 2, 3, 1])
_GRANT_SLOTS = 7
"""From a request or buffer report to the block that answers it."""
_BSR_STEP = 1.39
"""The ratio between levels of a short buffer report (TS 38.321, table 6.1.3.1-1)."""
_STATUS_BYTES, _SUBHEADER_BYTES = 3, 3
_SHANNON_GAP_DB = 3

_DURATIONS_MS = {"reply": 2, "drop": 200, "status": 20, "activity": 200, "frame": 10}
_CELL = np.dtype(
    [
        *(
            (name, "i8") for name in (*_DURATIONS_MS, "sr", "csi", "prescheduling", "polling")
        ),  # in slots
        *((name, "i8") for name in ("slot_us", "min_dl_prbs", "sr_grant_bytes", "arrived", "rows")),
        ("block_errors", "f8"),
    ]
)
_ARRIVAL = np.dtype([(name, "i4") for name in ("slot", "ue", "direction", "size", "reply")])
_QUEUED = np.dtype([(name, "i4") for name in ("ready", "size", "reply")])
_LINK = np.dtype(
    [
        *((name, "i8") for name in ("head", "tail", "backlog", "status_at", "active_at", "blocks")),
        *((name, "i8") for name in ("known", "known_at")),  # uplink: what the gNB will grant, when
        ("signalled_at", "i8"),
        ("owes_ack", "?"),
    ],
    align=True,
)
_PROCESS = np.dtype(
    [(name, "i8") for name in ("due", "size", "prbs", "mcs", "retx", "payload", "sdus")]
)
_AIR = np.dtype([("free_prbs", "i8"), ("table", "i8"), ("snr", "f8"), ("luck", "f8")])
"""For one slot, UE and direction. No blocks are free in a slot of the other direction."""


def schedule(run: Run, rng: Generator) -> Iterator[Rows]:
    """The run's records, with times in microseconds from its start."""
    cell, slots_per_ms = run.cell, run.cell.scs_khz // 15
    ues = max(flow.ue for flow in run.flows) + 1
    settings = np.zeros(1, _CELL)
    periods = {"sr": cell.sr_period_ms, "csi": cell.csi_period_ms}
    periods |= {"prescheduling": cell.prescheduling_ms, "polling": cell.polling_ms}
    for name, ms in (_DURATIONS_MS | periods).items():
        settings[name] = np.ceil(ms * slots_per_ms)
    settings["slot_us"] = 1000 // slots_per_ms
    for name in "min_dl_prbs", "sr_grant_bytes", "block_errors":
        settings[name] = getattr(cell, name)
    sizes = np.stack(
        [
            block_bytes(cell.qam, cell.prbs, elements, 1 if table == UL else cell.dl_layers)
            for table, elements in _ELEMENTS_PER_PRB.items()
        ]
    )
    state = (
        np.zeros((ues, 2), _LINK),
        np.zeros((ues, 2, _QUEUE_PACKETS), _QUEUED),
        np.zeros((ues, 2, _HARQ_PROCESSES), _PROCESS),
    )
    arrivals, mcs_table = _arrivals(run, slots_per_ms), MCS_TABLES[cell.qam]
    mean_snr = rng.normal([cell.dl_snr_db, cell.ul_snr_db], cell.shadowing_db, (ues, 2))
    # Shadowing is a sum of slow waves, so that any stretch of it can be computed alone.
    hertz, phase = rng.uniform(0.05, 1, (4, ues, 2)), rng.uniform(0, 2 * np.pi, (4, ues, 2))
    total_slots = int(np.ceil(run.seconds * 1000 * slots_per_ms))
    for first in range(0, total_slots, _SLOTS_PER_BATCH):
        slots = np.arange(first, min(first + _SLOTS_PER_BATCH, total_slots))
        letters = np.array([*cell.tdd])[slots % len(cell.tdd)]
        is_open = np.stack([letters != "U", np.isin(letters, ["U", "F"])], axis=1)
        taken = np.minimum(rng.uniform(0, 2 * cell.load, is_open.shape), 1)
        waves = np.sin(2e-3 * np.pi * hertz * slots[:, None, None, None] / slots_per_ms + phase)
        air = np.empty((len(slots), ues, 2), _AIR)
        air["free_prbs"] = (is_open * cell.prbs * (1 - taken))[:, None]
        air["table"] = np.where((letters == "S")[:, None], _SPECIAL, [DL, UL])[:, None]
        air["snr"] = mean_snr + cell.shadowing_db * waves.sum(axis=1) / np.sqrt(2)
        air["luck"] = rng.random(air.shape)
        rows = np.empty(len(slots) * ues * _ROWS_PER_UE_AND_SLOT, ROW)
        _run_slots(settings, *state, arrivals, sizes, mcs_table, first, air, BLANK, rows)
        yield rows[: settings["rows"][0]]


def _arrivals(run: Run, slots_per_ms: int) -> Rows:
    packets = np.concatenate([flow.packets for flow in run.flows])
    arrivals = np.empty(len(packets), _ARRIVAL)
    arrivals["slot"] = np.ceil(packets["time_s"] * 1000 * slots_per_ms)
    arrivals["ue"] = np.repeat([f.ue for f in run.flows], [len(f.packets) for f in run.flows])
    for name in "direction", "size", "reply":
        arrivals[name] = packets[name]
    return arrivals[np.argsort(arrivals["slot"], kind="stable")]


@kernel
def _run_slots(
    cells: Rows,
    links: Rows,
    queues: Rows,
    processes: Rows,
    arrivals: Rows,
    sizes: Ints,
    mcs_table: NDArray[np.float64],
    first_slot: int,
    airs: Rows,
    blank: Rows,
    rows: Rows,
) -> None:
    cell = cells[0]
    cell.rows = 0
    for offset in range(len(airs)):
        slot = first_slot + offset
        while cell.arrived < len(arrivals) and arrivals[cell.arrived].slot <= slot:
            packet = arrivals[cell.arrived]
            at = packet.ue, packet.direction
            _enqueue(cell, links[at], queues[at], slot, packet.size, packet.reply)
            cell.arrived += 1

        for direction in range(2):
            free = airs[offset, 0, direction].free_prbs
            for turn in range(len(links) if free else 0):
                ue = (slot + turn) % len(links)
                link, air = links[ue, direction], airs[offset, ue, direction]
                log = cell, slot, ue, blank, rows
                if direction == UL:
                    _signal(log, links[ue], queues[ue, UL])
                harq = _due_process(processes[ue, direction], slot, free)
                if harq == UNKNOWN:
                    harq = link.blocks % _HARQ_PROCESSES
                    block = processes[ue, direction, harq]
                    wanted = _wanted_bytes(link, queues[ue, direction], direction, slot)
                    if not wanted or not free or block.size:
                        continue
                    least = min(cell.min_dl_prbs if direction == DL else 1, free)
                    _size_block(block, wanted, least, free, air.snr, sizes[air.table], mcs_table)
                    _fill_block(cell, block, links[ue], queues[ue], direction, slot)
                block = processes[ue, direction, harq]
                free -= block.prbs
                fails = air.luck < cell.block_errors / (1 + 4 * block.retx)
                _log_block(log, direction, harq, block, fails, air.snr, mcs_table)
                link.owes_ack = True
                if fails and block.retx < _MAX_RETX:
                    block.due, block.retx = slot + _HARQ_SLOTS, block.retx + 1
                else:
                    block.size = 0


@helper
def _enqueue(cell: Row, link: Row, queue: Rows, ready: int, size: int, reply: int) -> None:
    queued = link.tail - link.head
    if queued < len(queue) and not (queued and ready - _head(link, queue).ready > cell.drop):
        packet = queue[link.tail % len(queue)]
        packet.ready, packet.size, packet.reply = ready, size, reply
        link.tail += 1
        link.backlog += size + _SUBHEADER_BYTES


@helper
def _head(link: Row, queue: Rows) -> Row:
    return queue[link.head % len(queue)]


@helper
def _is_ready(link: Row, queue: Rows, slot: int) -> bool:
    return bool(link.head < link.tail and _head(link, queue).ready <= slot)


@helper
def _signal(log: Row, links: Rows, queue: Rows) -> None:
    """A UE's control messages in an uplink slot, and the grants that they or its past earn it."""
    cell, slot, uplink = log[0], log[1], links[UL]
    if links[DL].owes_ack:
        _log(log, PUCCH, UL).format, links[DL].owes_ack = 1, False
    # Periodic resources fall on the first uplink slot of each period.
    before, uplink.signalled_at = uplink.signalled_at, slot
    if slot // cell.csi != before // cell.csi:
        _log(log, PUCCH, UL).format = 2
    if uplink.known:
        return
    is_active = slot - max(uplink.active_at, links[DL].active_at) < cell.activity
    period = cell.prescheduling if is_active and cell.prescheduling else cell.polling
    if period and slot // period != before // period:
        uplink.known, uplink.known_at = cell.sr_grant_bytes, slot
    elif slot // cell.sr != before // cell.sr and _is_ready(uplink, queue, slot):
        _log(log, PUCCH, UL).format = 1
        uplink.known, uplink.known_at = cell.sr_grant_bytes, slot + _GRANT_SLOTS


@helper
def _due_process(processes: Rows, slot: int, free_prbs: int) -> int:
    for harq in range(len(processes)):
        block = processes[harq]
        if block.size and block.due <= slot and block.prbs <= free_prbs:
            return harq
    return UNKNOWN


@helper
def _wanted_bytes(link: Row, queue: Rows, direction: int, slot: int) -> int:
    if direction == DL:
        return link.backlog if _is_ready(link, queue, slot) else 0
    return link.known if link.known_at <= slot else 0


@helper
def _size_block(
    block: Row,
    wanted: int,
    least_prbs: int,
    most_prbs: int,
    snr_db: float,
    sizes: Ints,
    mcs_table: NDArray[np.float64],
) -> None:
    """Take the highest MCS that the channel bears, and the fewest blocks that hold `wanted`."""
    efficiency = np.log2(1 + 10 ** ((snr_db - _SHANNON_GAP_DB) / 10))
    mcs, prbs = 0, least_prbs
    while mcs + 1 < len(mcs_table) and mcs_table[mcs + 1, 0] * mcs_table[mcs + 1, 1] <= efficiency:
        mcs += 1
    while prbs < most_prbs and sizes[mcs, prbs] < wanted:
        prbs += 1
    block.size, block.prbs, block.mcs, block.retx = sizes[mcs, prbs], prbs, mcs, 0


@helper
def _fill_block(
    cell: Row, block: Row, links: Rows, queues: Rows, direction: int, slot: int
) -> None:
    """Move packets into a block, cutting the last, and queue what their delivery sets off."""
    link, queue = links[direction], queues[direction]
    back, back_queue = links[1 - direction], queues[1 - direction]
    room, block.payload, block.sdus = block.size, 0, 0
    while room > _SUBHEADER_BYTES and _is_ready(link, queue, slot):
        packet = _head(link, queue)
        part = min(packet.size, room - _SUBHEADER_BYTES)
        room -= part + _SUBHEADER_BYTES
        block.payload += part
        block.sdus += 1
        packet.size -= part
        link.backlog -= part
        if packet.size == 0:
            link.head += 1
            link.backlog -= _SUBHEADER_BYTES
            if packet.reply:
                _enqueue(cell, back, back_queue, slot + cell.reply, packet.reply, 0)
    link.blocks += 1
    if block.payload > _STATUS_BYTES * block.sdus:
        link.active_at = slot
        if slot >= link.status_at:  # RLC acknowledged mode
            link.status_at = slot + cell.status
            _enqueue(cell, back, back_queue, slot + cell.reply, _STATUS_BYTES, 0)
    if direction == UL:
        if link.known <= block.size:
            link.known_at = slot + _GRANT_SLOTS
        level = np.ceil(np.log(max(link.backlog, 10)) / np.log(_BSR_STEP))
        link.known = int(_BSR_STEP**level) if link.backlog else 0


@helper
def _log(log: Row, channel: int, direction: int) -> Row:
    cell, slot, ue, blank, rows = log
    rows[cell.rows] = blank[0]
    row = rows[cell.rows]
    cell.rows += 1
    row.time, row.rnti, row.cell = slot * cell.slot_us, FIRST_RNTI + ue, 1
    row.frame, row.slot = slot // cell.frame % 1024, slot % cell.frame
    row.channel, row.direction = channel, direction
    return row


@helper
def _log_block(
    log: Row,
    direction: int,
    harq: int,
    block: Row,
    fails: bool,
    snr_db: float,
    mcs_table: NDArray[np.float64],
) -> None:
    """A gNB logs a downlink PDU as it builds it, and an uplink one once it is decoded."""
    if direction == DL and block.retx == 0:
        _log_pdu(log, direction, block)
    _log(log, PDCCH, DL).mcs = block.mcs
    row = _log(log, PDSCH if direction == DL else PUSCH, direction)
    row.harq, row.prbs, row.tb_len, row.retx = harq, block.prbs, block.size, block.retx
    row.mod, row.cr = mcs_table[block.mcs, 0], mcs_table[block.mcs, 1]
    row.rv_idx = _REDUNDANCY_VERSIONS[block.retx]
    if direction == UL:
        row.crc_ok, row.snr = not fails, np.rint(snr_db * 10) / 10
        if not fails:
            _log_pdu(log, direction, block)


@helper
def _log_pdu(log: Row, direction: int, block: Row) -> None:
    row = _log(log, MAC, direction)
    row.total_len, row.payload_len, row.sdus = block.size, block.payload, block.sdus
