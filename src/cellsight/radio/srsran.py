"""Logs of the srsRAN Project and OCUDU gNB, from 23.3 on, and of srsUE in NR mode.

    2027-01-02T17:10:04.045339 [PHY     ] [I] [   336.5] PDSCH: rnti=0x4601 h_id=0 prb=[0, 1) ...

PHY and MAC lines become records. Scheduler lines repeat the grants, so they become none, but they
alone tell the cell, the MCS and whether a block is a retransmission.
"""

from functools import partial

import numpy as np

from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel
from cellsight.radio.logs import Scanner
from cellsight.radio.rows import (
    BLANK,
    DL,
    FIRST_DATA_LCID,
    LAST_DATA_LCID,
    MAC,
    PDCCH,
    PDSCH,
    PUCCH,
    PUSCH,
    RNTIS,
    UL,
    UNKNOWN,
)
from cellsight.radio.text import (
    CLOSE,
    COLON,
    DOT,
    OPEN,
    SPACE,
    byte_at,
    is_binary,
    is_digit,
    next_key,
    read_float,
    read_hex,
    read_int,
    read_time,
    read_word,
    skip_spaces,
    word,
)

_OTHER_LAYER, _PHY, _MAC, _SCHEDULER = range(4)
_PHY_TAG, _MAC_TAG, _SCHEDULER_TAG = map(word, ["PHY", "MAC", "SCH"])
_INFO, _DEBUG, _SLOT, _DL, _UL = map(word, ["[I]", "[D]", "Slot", "DL", "UL"])
_PDSCH, _PUSCH, _PDCCH, _PUCCH = map(word, ["PDSCH:", "PUSCH:", "PDCCH:", "PUCCH:"])
_DL_GRANT, _UL_GRANT, _RAR_GRANT = map(word, ["DL:", "UL:", "RAR:"])
_RNTI, _PCI, _CELL, _H_ID, _PID = map(word, ["rnti=", "pci=", "cell=", "h_id=", "pid="])
_PRB, _PRB1, _MOD, _RV, _TBS, _MCS = map(word, ["prb=", "prb1=", "mod=", "rv=", "tbs=", "mcs="])
_CRC, _UE_CRC, _SNR, _SINR = map(word, ["crc=", "CRC=", "snr=", "sinr="])
_FORMAT, _UE_FORMAT, _RATE, _UE_RATE = map(word, ["format=", "f=", "tcr=", "R="])
_NEWTX, _NRTX, _TTI_TX, _HARQ_ID = map(word, ["newtx=", "nrtx=", "tti_tx=", "harq_id="])
_DL_PDU, _UL_PDU, _LCID, _UE_LCID = map(word, ["PDU:", "subPDUs:", "lcid=", "LCID="])
_SIZE, _TOTAL_SIZE, _LEN, _NOF_SDUS = map(word, ["size=", "total_size=", "len=", "nof_sdus="])
_QPSK, _QAM16, _QAM64, _QAM256, _OK = map(word, ["QPSK", "16QAM", "64QAM", "256QAM", "OK"])
_BPSK = word("BPSK")
_TRUE, _PARENTHESIS = b"t("

_HARQ_PROCESSES = 32
_UE_SLOTS_PER_FRAME = 10
"""srsUE runs at 15 kHz only, and counts slots without frames."""

_READER = np.dtype([("time", "i8"), ("rnti", "i4"), ("cell", "i4")])
_GRANT = np.dtype([("pending", "?"), ("retx", "i1"), ("mcs", "i1")])


def scanner() -> Scanner:
    """A scanner for one log, which remembers grants from one batch to the next."""
    reader = np.array([(0, UNKNOWN, UNKNOWN)], _READER)
    grants = np.zeros((RNTIS, 2, _HARQ_PROCESSES), _GRANT)
    return partial(_scan, reader, grants, np.full(RNTIS, UNKNOWN, np.int32), BLANK)


@kernel
def _scan(
    readers: Rows, grants: Rows, cells: Ints, blank: Rows, text: Bytes, ends: Ints, rows: Rows
) -> tuple[int, int]:
    reader = readers[0]
    count = damaged = start = 0
    continued = _OTHER_LAYER
    for end in ends:
        at, start = start, end + 1
        first = text[at]
        if not is_digit(first):
            damaged += is_binary(first)
            if continued == _SCHEDULER:
                _read_grants(text, at, end, reader, grants, cells)
            elif continued == _PHY:
                key, at = next_key(text, at, end)
                if key == _RATE:
                    rows[count - 1].cr = read_float(text, at, end)[0]
            continue

        continued = _OTHER_LAYER
        time, at = read_time(text, at, end, reader.time)
        if time == UNKNOWN and byte_at(text, at, end) == SPACE:
            continue  # prose, such as "20 CPUs available"
        layer, at = _read_layer(text, at, end)
        if time == UNKNOWN or layer == UNKNOWN:
            damaged += 1
            continue
        reader.time = time
        level, at = read_word(text, at, end)
        if layer == _OTHER_LAYER or (level != _INFO and level != _DEBUG):
            continue

        rows[count] = blank[0]
        row = rows[count]
        row.time = time
        at, on_ue = _read_slot(text, at, end, row)
        heading, at = read_word(text, at, end)
        if layer == _SCHEDULER:
            if heading == _SLOT:
                continued = _SCHEDULER
                _read_grants(text, at, end, reader, grants, cells)
            continue
        if layer == _MAC:
            if not _read_mac(text, at, end, heading, on_ue, row):
                continue
            if on_ue:
                # srsUE's MAC names no RNTI, and its slot counter can lag the PHY's by seconds.
                row.rnti, row.frame, row.slot = reader.rnti, UNKNOWN, UNKNOWN
        elif not _read_phy(text, at, end, heading, row):
            continue
        elif row.rnti == UNKNOWN or (row.channel <= PUSCH and row.tb_len == UNKNOWN):
            damaged += 1
            continue
        else:
            continued = _PHY
            _take_grant(grants, row)
            if row.direction == UL:
                reader.rnti = row.rnti
        if row.rnti != UNKNOWN:
            row.cell = cells[row.rnti]
        count += 1
    return count, damaged


@helper
def _read_layer(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The layer of a tag such as [PHY], [UL-PHY1] or [MAC-NR]."""
    if byte_at(text, at + 1, end) != OPEN:
        return UNKNOWN, at
    layer, letters = _OTHER_LAYER, 0
    for position in range(at + 2, end):
        byte = byte_at(text, position, end)
        if byte == CLOSE:
            return layer, position + 1
        letters = (letters << 8 | byte) & 0xFFFFFF
        if letters == _PHY_TAG:
            layer = _PHY
        elif letters == _MAC_TAG:
            layer = _MAC
        elif letters == _SCHEDULER_TAG:
            layer = _SCHEDULER
    return UNKNOWN, end


@helper
def _read_slot(text: Bytes, at: int, end: int, row: Row) -> tuple[int, bool]:
    """Read [frame.slot], or srsUE's [counter]. Say whether it was the counter."""
    if byte_at(text, at + 1, end) != OPEN:
        return at, False
    number, at = read_int(text, skip_spaces(text, at + 2, end), end)
    on_ue = byte_at(text, at, end) != DOT
    if on_ue:
        _set_counter(number, row)
    else:
        row.frame = number
        row.slot, at = read_int(text, at + 1, end)
    return at + 1, on_ue


@helper
def _set_counter(counter: int, row: Row) -> None:
    if counter != UNKNOWN:
        row.frame, row.slot = counter // _UE_SLOTS_PER_FRAME, counter % _UE_SLOTS_PER_FRAME


@helper
def _read_phy(text: Bytes, at: int, end: int, heading: int, row: Row) -> bool:
    if heading in (_PDSCH, _PDCCH):
        row.channel, row.direction = PDSCH if heading == _PDSCH else PDCCH, DL
    elif heading in (_PUSCH, _PUCCH):
        row.channel, row.direction = PUSCH if heading == _PUSCH else PUCCH, UL
    else:
        return False
    while at < end:
        key, at = next_key(text, at, end)
        if key == _RNTI:
            row.rnti, at = read_hex(text, at, end)
        elif key in (_H_ID, _PID, _HARQ_ID):
            row.harq, at = read_int(text, at, end)
        elif key == _PRB:
            row.prbs, at = _read_prbs(text, at, end)
        elif key == _PRB1:
            row.prbs = 1  # PUCCH formats 0, 1 and 4 take one block
        elif key == _MOD:
            name, at = read_word(text, at, end)
            row.mod = _bits_per_symbol(name)
        elif key == _RV:
            row.rv_idx, at = read_int(text, at, end)
        elif key == _TBS:
            row.tb_len, at = read_int(text, at, end)
        elif key in (_CRC, _UE_CRC):
            result, at = read_word(text, at, end)
            row.crc_ok = result == _OK
        elif key in (_SINR, _SNR):
            row.snr, at = read_float(text, at, end)
        elif (key in (_FORMAT, _UE_FORMAT)) and row.channel == PUCCH:
            row.format, at = read_int(text, at, end)
        elif key == _MCS:
            row.mcs, at = read_int(text, at, end)
        elif key == _UE_RATE:
            row.cr, at = read_float(text, at, end)
        elif key == _TTI_TX and row.direction == UL:
            counter, at = read_int(text, at, end)
            _set_counter(counter, row)
    return True


@helper
def _read_prbs(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """How many blocks: the gNB writes [first, end); srsUE (first,last) or first:count."""
    opening = byte_at(text, at, end)
    first, at = read_int(text, at + (not is_digit(opening)), end)
    separator = byte_at(text, at, end)
    while at < end and not is_digit(byte_at(text, at, end)) and byte_at(text, at, end) < COLON + 1:
        at += 1
    second, at = read_int(text, at, end)
    if first == UNKNOWN or second == UNKNOWN or separator == SPACE:
        return UNKNOWN, at
    return (second if separator == COLON else second - first + (opening == _PARENTHESIS)), at


@helper
def _bits_per_symbol(name: int) -> int:
    for bits, known in enumerate((_QPSK, _QAM16, _QAM64, _QAM256)):
        if name == known:
            return 2 * bits + 2
    return 1 if name & 0xFFFFFFFF == _BPSK else UNKNOWN


@helper
def _read_mac(text: Bytes, at: int, end: int, heading: int, on_ue: bool, row: Row) -> bool:
    """Read a MAC line, and say whether it lists a PDU."""
    if heading != _DL and heading != _UL:
        return False
    is_pdu = False
    lcid, together, stated, summed, payload, sdus = UNKNOWN, 1, UNKNOWN, 0, 0, 0
    while at < end:
        key, at = next_key(text, at, end)
        if key in (_LCID, _UE_LCID):
            lcid, at = read_int(text, at, end)
        elif key in (_LEN, _TOTAL_SIZE, _SIZE):
            length, at = read_int(text, at, end)
            is_pdu |= on_ue and key == _LEN
            if key == _SIZE and stated == UNKNOWN:
                stated = length
                continue
            summed += max(length, 0)
            if FIRST_DATA_LCID <= lcid <= LAST_DATA_LCID:
                payload += max(length, 0)
                sdus += together
            lcid, together = UNKNOWN, 1
        elif key == _NOF_SDUS:
            together, at = read_int(text, at, end)
        elif key == _RNTI and row.rnti == UNKNOWN:  # a later one is a C-RNTI control element
            row.rnti, at = read_hex(text, at, end)
        elif key in (_DL_PDU, _UL_PDU):
            is_pdu = True
    row.channel, row.direction = MAC, DL if heading == _DL else UL
    row.total_len = summed if stated == UNKNOWN else stated
    row.payload_len, row.sdus = payload, sdus
    return is_pdu and (on_ue or row.rnti != UNKNOWN)


@helper
def _read_grants(text: Bytes, at: int, end: int, reader: Row, grants: Rows, cells: Ints) -> None:
    """Note each grant of a scheduler line, for the PHY line that will carry it out."""
    direction = rnti = harq = retx = mcs = UNKNOWN
    is_repeat = False
    while True:
        key, at = next_key(text, at, end)
        if key in (_PCI, _CELL):
            reader.cell, at = read_int(text, at, end)
        elif key == _RNTI and rnti == UNKNOWN:
            rnti, at = read_hex(text, at, end)
        elif key == _H_ID:
            harq, at = read_int(text, at, end)
        elif key == _NEWTX:
            is_repeat, retx = byte_at(text, at, end) != _TRUE, 0
        elif key == _NRTX:
            retx, at = read_int(text, at, end)
        elif key == _MCS:
            mcs, at = read_int(text, at, end)
        elif key in (0, _DL_GRANT, _UL_GRANT, _RAR_GRANT, _PDSCH, _PUSCH):
            if rnti != UNKNOWN:
                cells[rnti] = reader.cell
            if min(direction, rnti, harq) != UNKNOWN and harq < _HARQ_PROCESSES:
                grant = grants[rnti, direction, harq]
                grant.retx = max(grant.retx, 0) + 1 if is_repeat else retx
                grant.pending, grant.mcs = True, mcs
            if key == 0:
                return
            rnti = harq = retx = mcs = UNKNOWN
            direction, is_repeat = UL if key in (_UL_GRANT, _PUSCH) else DL, False


@helper
def _take_grant(grants: Rows, row: Row) -> None:
    if row.channel <= PUSCH and 0 <= row.harq < _HARQ_PROCESSES:
        grant = grants[row.rnti, row.direction, row.harq]
        if grant.pending:
            row.retx, row.mcs, grant.pending = grant.retx, grant.mcs, False
