"""Logs of Amarisoft's gNB, eNB and UE simulator.

    13:20:46.287 [PHY] DL 003d 01 4644   801.1 PDSCH: harq=0 prb=0:5 CW0: tb_len=217 mod=4 ...
    13:20:46.287 [MAC] DL 003d 01 LCID:4 len=58 LCID:4 len=58 PAD:len=36

The columns are the UE's number, the cell and the RNTI, in hexadecimal. An indented line continues
the record above. Logs of 2016 have no cell on MAC lines. Logs that scripts write from `log_get`
replies have decimal columns, an RNTI column on every line, no frame and no colon after the channel.
"""

from functools import partial

import numpy as np

from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel
from cellsight.radio.logs import Scanner
from cellsight.radio.rows import (
    BLANK,
    DL,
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
    COLON,
    COMMA,
    DOT,
    HASH,
    MINUS,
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

_PHY, _MAC, _DL, _UL, _ON, _OK = map(word, ["[PHY]", "[MAC]", "DL", "UL", "on", "OK"])
_PDSCH, _PUSCH, _PDCCH, _PUCCH = map(word, ["PDSCH", "PUSCH", "PDCCH", "PUCCH"])
_HARQ, _PRB, _L_CRB, _TB_LEN, _MOD = map(word, ["harq=", "prb=", "l_crb=", "tb_len=", "mod="])
_RV_IDX, _CR, _RETX, _CRC, _SNR = map(word, ["rv_idx=", "cr=", "retx=", "crc=", "snr="])
_MCS, _MCS1, _FORMAT, _LCID, _LEN = map(word, ["mcs=", "mcs1=", "format=", "LCID:", "len="])

_FIRST_DATA_LCID = 3
"""LTE's first data channel. NR gives 3 to SRB3, which exists only in dual connectivity."""


def scanner() -> Scanner:
    """A scanner for one log, which remembers the date and each UE's RNTI between batches."""
    return partial(_scan, np.zeros(1, np.int64), np.full(RNTIS, UNKNOWN, np.int32), BLANK)


@kernel
def _scan(
    clock: Ints, rntis: Ints, blank: Rows, text: Bytes, ends: Ints, rows: Rows
) -> tuple[int, int]:
    count = damaged = start = 0
    in_dci = False
    for end in ends:
        at, start = start, end + 1
        first = text[at]
        if not is_digit(first):
            damaged += is_binary(first)
            if first == HASH:
                _read_date(text, at, end, clock)
            elif in_dci:
                _read_phy(text, at, end, rows[count - 1])
            continue

        in_dci = False
        time, at = read_time(text, at, end, clock[0])
        layer, at = read_word(text, at, end)
        direction, at = read_word(text, at, end)
        if time == UNKNOWN or layer == 0:
            damaged += 1
            continue
        clock[0] = time
        if (layer != _PHY and layer != _MAC) or (direction != _DL and direction != _UL):
            continue

        rows[count] = blank[0]
        row = rows[count]
        row.time, row.direction = time, DL if direction == _DL else UL
        at = _read_columns(text, at, end, layer, row)
        if layer == _MAC:
            _read_mac(text, at, end, row)
        elif _read_channel(text, at, end, row):
            _read_phy(text, at, end, row)
            if row.channel <= PUSCH and row.tb_len == UNKNOWN:
                damaged += 1
                continue
            in_dci = row.channel == PDCCH
        else:
            continue
        if row.ue_id != UNKNOWN and row.rnti != UNKNOWN:
            rntis[row.ue_id] = row.rnti
        elif row.ue_id != UNKNOWN:
            row.rnti = rntis[row.ue_id]
        count += 1
    return count, damaged


@helper
def _read_date(text: Bytes, at: int, end: int, clock: Ints) -> None:
    """The only date is in comments such as "# Started on 2026-09-29 21:04:13"."""
    while at < end:
        name, at = read_word(text, at, end)
        if name == _ON and byte_at(text, at + 5, end) == MINUS:
            time = read_time(text, at + 1, end, 0)[0]
            if time != UNKNOWN:
                clock[0] = time


@helper
def _read_columns(text: Bytes, at: int, end: int, layer: int, row: Row) -> int:
    """Read the UE, cell and RNTI, as far as they are there, then the frame and slot."""
    ue_at, at = _next_column(text, at, end)
    cell_at, at = _next_column(text, at, end)
    rnti_at, at = _next_column(text, at, end)
    frame, after = read_int(text, skip_spaces(text, at, end), end)
    if layer == _PHY and byte_at(text, after, end) == DOT:
        row.frame = frame
        row.slot, at = read_int(text, after + 1, end)
    after = read_word(text, at, end)[1]
    if layer == _PHY:
        is_decimal = row.frame == UNKNOWN and byte_at(text, after - 1, end) != COLON
    else:
        is_decimal = rnti_at != UNKNOWN
    row.ue_id = _read_column(text, ue_at, end, is_decimal)
    row.cell = _read_column(text, cell_at, end, is_decimal)
    row.rnti = _read_column(text, rnti_at, end, is_decimal)
    return at


@helper
def _next_column(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the next word starts and ends, if it is a number or dashes; else stay put."""
    start = skip_spaces(text, at, end)
    after = read_hex(text, start, end)[1]
    while byte_at(text, after, end) == MINUS:
        after += 1
    is_column = after > start and byte_at(text, after, end) <= SPACE
    return (start, after) if is_column else (UNKNOWN, at)


@helper
def _read_column(text: Bytes, at: int, end: int, is_decimal: bool) -> int:
    value = read_int(text, at, end)[0] if is_decimal else read_hex(text, at, end)[0]
    return value if at != UNKNOWN and value < RNTIS else UNKNOWN


@helper
def _read_channel(text: Bytes, at: int, end: int, row: Row) -> bool:
    name = read_word(text, at, end)[0]
    if name & 0xFF == COLON:
        name >>= 8
    for channel, known in ((PDSCH, _PDSCH), (PUSCH, _PUSCH), (PDCCH, _PDCCH), (PUCCH, _PUCCH)):
        if name == known:
            row.channel = channel
            return True
    return False


@helper
def _read_phy(text: Bytes, at: int, end: int, row: Row) -> None:
    while at < end:
        key, at = next_key(text, at, end)
        if row.channel == PDCCH:
            # The rest of a DCI describes a block that has a line of its own.
            if key in (_MCS, _MCS1):
                row.mcs, at = read_int(text, at, end)
        elif key == _HARQ:
            row.harq, at = read_int(text, at, end)
        elif key == _PRB:
            row.prbs, at = _read_prbs(text, at, end)
        elif key == _L_CRB:
            row.prbs, at = read_int(text, at, end)
        elif key == _TB_LEN:
            length, at = read_int(text, at, end)
            if length != UNKNOWN:
                row.tb_len = max(row.tb_len, 0) + length  # two codewords make one record
        elif key == _MOD:
            row.mod, at = read_int(text, at, end)
        elif key == _RV_IDX:
            row.rv_idx, at = read_int(text, at, end)
        elif key == _CR:
            row.cr, at = read_float(text, at, end)
        elif key == _RETX:
            row.retx, at = read_int(text, at, end)
        elif key == _CRC:
            result, at = read_word(text, at, end)
            row.crc_ok = result == _OK and row.crc_ok != 0
        elif key == _SNR:
            row.snr, at = read_float(text, at, end)
        elif key == _FORMAT and row.channel == PUCCH:
            row.format, at = read_int(text, at, end)


@helper
def _read_prbs(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """How many blocks a list such as 2:47,50 holds. Each item is first:count, or one block."""
    total = 0
    while True:
        first, at = read_int(text, at, end)
        count = 1
        if byte_at(text, at, end) == COLON:
            count, at = read_int(text, at + 1, end)
        if first == UNKNOWN or count == UNKNOWN:
            return UNKNOWN, at
        total += count
        if byte_at(text, at, end) != COMMA:
            return total, at
        at += 1


@helper
def _read_mac(text: Bytes, at: int, end: int, row: Row) -> None:
    lcid, total, payload, sdus = UNKNOWN, UNKNOWN, 0, 0
    while at < end:
        key, at = next_key(text, at, end)
        if key == _LCID:
            lcid, at = read_int(text, at, end)
        elif key == _LEN:
            length, at = read_int(text, at, end)
            total = max(total, 0) + max(length, 0)
            if _FIRST_DATA_LCID <= lcid <= LAST_DATA_LCID:
                payload += max(length, 0)
                sdus += 1
            lcid = UNKNOWN
    row.channel, row.total_len, row.payload_len, row.sdus = MAC, total, payload, sdus
