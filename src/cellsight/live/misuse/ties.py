"""Assigned slices from a core's capture, for the UEs of srsRAN gNB logs.

The log gives each RNTI the two NGAP ids of its connection. The capture gives those ids a
subscriber and the slices of its PDU sessions. Ids are used again, so the times must agree too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from cellsight.capture.octets import NONE
from cellsight.capture.packets import is_capture
from cellsight.epoch import to_us
from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.live.misuse.assignments import (
    ALWAYS,
    SLICE_OF_SST,
    Assignment,
    Assignments,
    read_assignments,
)
from cellsight.radio.formats import recognise
from cellsight.signalling.decoding import ngap
from cellsight.signalling.decoding.messages import N2Message
from cellsight.signalling.reading import CaptureReader
from cellsight.storms.events import SECOND
from cellsight.tables import TableOptions

CLOCKS_DIFFER_S = 10
"""At most, between the gNB and the machine that captured."""

_LIGHT_TO_HEAVY = ("mMTC", "URLLC", "eMBB")
_SETUPS = (ngap.SESSION_TO_SET_UP, ngap.SESSION_TO_HAND_OVER)
_TIME = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}")
# The DU numbers UEs apart from the CU, so only the CU's layers are read.
_LINE = re.compile(
    rb" \[(?:CU-CP|RRC|NGAP) *\] \[[ID]\] (?:[RT]x PDU )?ue=(?P<ue>\d{1,20}) (?:"
    rb"c-rnti=(?P<rnti>0x[0-9a-f]{1,4}|[1-9]\d{0,4})\b(?P<is_new>: UE created)?|"
    rb"ran_ue(?:_id)?=(?P<ran>\d{1,20}) amf_ue(?:_id)?=(?P<amf>\d{1,20}))"
)
_LONGEST_LINE = 1 << 16

Ids = tuple[int, int]
"""The RAN's and the AMF's UE NGAP ID."""


@dataclass
class Stay:
    """The time for which one UE has an RNTI."""

    rnti: str
    start: int
    end: int = ALWAYS
    ids: Ids | None = None
    named_at: int = 0


@dataclass
class Connection:
    opened_at: int | None
    first: int
    last: int
    slices: list[tuple[int, str]] = field(default_factory=list)
    imsi: str | None = None


def find_assignments(source: Source, logs: Sequence[Source], options: TableOptions) -> Assignments:
    """From a capture, or else from a table."""
    if is_capture(source.head):
        return _tie(source, logs, options)
    return read_assignments(source, options)


def _tie(capture: Source, logs: Sequence[Source], options: TableOptions) -> Assignments:
    logs = [log for log in logs if log.is_file and recognise(log) == "srsran"]
    if not logs:
        raise InputError(capture.name, "can assign slices only to the UEs of an srsRAN log file")
    stays = [
        (options.shown(log.name), stay)
        for log in logs
        for stay in read_stays(log, options.timezone)
        if stay.ids
    ]
    if not stays:
        cause = "ties no RNTI to the core: log with cu_level and ngap_level at info"
        raise InputError(logs[0].name, cause)
    connections = read_connections(capture, {it.ids for _, it in stays}, options)
    rows, slack = [], CLOCKS_DIFFER_S * SECOND
    for source, stay in stays:
        alike = connections.get(stay.ids, ())
        matches = [it for it in alike if it.first - slack <= stay.named_at <= it.last + slack]
        if len(matches) == 1:
            rows += _assign(source, stay, matches[0])
    if not rows:
        cause = (
            f"sets up no PDU session for a UE of {logs[0].name}: it must hold N2, "
            f"and the clocks must agree to {CLOCKS_DIFFER_S} s (see --timezone)"
        )
        raise InputError(capture.name, cause)
    return Assignments(rows)


def read_stays(log: Source, timezone: str | None) -> list[Stay]:
    zone, stays = ZoneInfo(timezone) if timezone else UTC, []
    by_ue: dict[bytes, Stay] = {}
    by_rnti: dict[str, Stay] = {}
    for line in _lines(Source(log.path)):
        if not (stamp := _TIME.fullmatch(line.string, max(line.start() - 26, 0), line.start())):
            continue
        try:
            local = datetime.fromisoformat(stamp[0].decode())
        except ValueError:
            continue
        time = to_us(local.replace(tzinfo=zone))
        stay = by_ue.get(line["ue"])
        if line["rnti"]:
            rnti = f"0x{int(line['rnti'], 0):04x}"
            if line["is_new"] or not stay or stay.rnti != rnti or stay.end != ALWAYS:
                if rnti in by_rnti:
                    by_rnti[rnti].end = time
                stays.append(Stay(rnti, time))
                by_ue[line["ue"]] = by_rnti[rnti] = stays[-1]
        elif stay and not stay.ids:
            # Only the first such line counts: release 23.10 swaps the ids in some later ones.
            stay.ids, stay.named_at = (int(line["ran"]), int(line["amf"])), time
    return stays


def _lines(log: Source) -> Iterator[re.Match[bytes]]:
    rest = b""
    for block in log.blocks():
        text = rest + block
        cut = max(text.rfind(b"\n"), text.rfind(b"\r"), len(text) - _LONGEST_LINE, 0)
        yield from _LINE.finditer(text, 0, cut)
        rest = text[cut:]
    yield from _LINE.finditer(rest)


def read_connections(
    capture: Source, wanted: Collection[Ids | None], options: TableOptions
) -> dict[Ids | None, list[Connection]]:
    reader, ran_ids = CaptureReader([capture]), {ids[0] for ids in wanted if ids}
    found: dict[Ids | None, list[Connection]] = defaultdict(list)
    opened_at: dict[tuple[bytes, int], int] = {}
    current: dict[tuple[bytes, Ids], Connection] = {}
    openings: set[int] = set()
    imsis: dict[int, set[str | None]] = defaultdict(set)

    def note(it: N2Message) -> None:
        time, ids = it.time // 1000, (it.ran_ue_ngap_id, it.amf_ue_ngap_id)
        if it.event == ngap.INITIAL_UE_MESSAGE and ids[0] in ran_ids:
            opened_at[it.gnb, ids[0]] = time
            openings.add(time)
        elif ids in wanted:
            opening = opened_at.pop((it.gnb, ids[0]), None)
            if opening is not None or (it.gnb, ids) not in current:
                current[it.gnb, ids] = Connection(opening, time, time)
                found[ids].append(current[it.gnb, ids])
            (connection := current[it.gnb, ids]).last = time
            if it.event in _SETUPS and it.snssai != NONE:
                # Nothing is known of what an operator's own slice type is meant for.
                connection.slices.append((time, SLICE_OF_SST.get(it.snssai >> 24, "eMBB")))

    def name(procedures: pl.DataFrame) -> None:
        begun = procedures.select(pl.col("time").to_physical(), "imsi")
        begun = begun.filter(pl.col("time").is_in(list(openings)))
        if options.pseudonyms:
            begun = begun.with_columns(options.pseudonyms.names(begun["imsi"]))
        for time, imsi in begun.iter_rows():
            imsis[time].add(imsi)

    for payloads in reader.payloads():
        messages = list(reader.decoder.feed(payloads))
        for message in messages:
            if isinstance(message, N2Message):
                note(message)
        name(reader.correlator.feed(iter(messages), payloads.clock))
    name(reader.correlator.finish())
    capture.report({**capture.losses, **reader.losses()})
    for connection in (it for alike in found.values() for it in alike):
        if connection.opened_at is not None and len(imsis[connection.opened_at]) == 1:
            (connection.imsi,) = imsis[connection.opened_at]
    return found


def _assign(source: str, stay: Stay, connection: Connection) -> list[Assignment]:
    """A radio record does not show its session, so the heaviest slice so far holds for all."""
    rows: list[Assignment] = []
    place = source, None, stay.start, stay.end
    for time, slice in connection.slices:
        row = Assignment(stay.rnti, slice, connection.imsi, *place, is_whole_path=True)
        if not rows:
            rows.append(row)
        elif _LIGHT_TO_HEAVY.index(slice) > _LIGHT_TO_HEAVY.index(rows[-1].slice):
            change = min(max(time, rows[-1].start), stay.end)
            rows[-1:] = rows[-1]._replace(end=change), row._replace(start=change)
    return rows
