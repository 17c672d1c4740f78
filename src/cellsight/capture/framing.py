"""Finding HTTP/2 frames (RFC 9113) and HTTP/1.1 messages (RFC 9112) in TCP streams, on any port.

A stream is searched for the start of a message when it opens, after a gap and after nonsense, so
one that was joined late needs no case of its own. Each reader takes the unread bytes and returns
how many it used, or 0 to wait for more, so segment boundaries never matter.
"""

import numpy as np

from cellsight.capture import hpack
from cellsight.capture.batch import Batch
from cellsight.capture.hpack import BROKEN, MAX_TEXT, REQUEST, decode_block
from cellsight.capture.octets import copy, digit, find, has, literal, number, u8, u16, u32
from cellsight.capture.spool import SPAN, Spool, append
from cellsight.capture.tally import Seen
from cellsight.capture.tcp import AFTER_GAP, LIFETIME, MAX_STREAMS, OPENS
from cellsight.kernels import Bytes, Ints, Row, Rows, helper, kernel

MAX_HEADER_BYTES = 1 << 16
"""Common servers refuse more than 8 to 60 kB."""
MAX_FRAME_BYTES = 1 << 20
"""Few peers raise the default of 16 kB, and Go's stop here. More means that the place is lost."""

HEAD, BODY, END = 1, 2, 4
PART = np.dtype([(name, "i8") for name in ("run", "stream", "start", "end", "code", "flags")])
"""A message's path or location, a piece of its body, or its end."""

_SEARCHING, _HTTP1, _CHUNKS, _HTTP2, _TLS = range(5)
_READER = np.dtype(
    [*SPAN, *((name, "i8") for name in ("mode", "stream", "body_left", "ends", "skip_left"))]
)

_FRAME_HEADER, _DEFAULT_FRAME_BYTES = 9, 1 << 14
_DATA, _HEADERS, _PUSH_PROMISE, _CONTINUATION, _LAST_FRAME_TYPE = 0, 1, 5, 9, 0x10
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x4, 0x8, 0x20
_HTTP1_STREAM = 1  # which is also where an upgrade to HTTP/2 answers

_PREFACE = literal(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
_VERSION, _LINE_END, _BLANK_LINE = literal(b"HTTP/1."), literal(b"\r\n"), literal(b"\r\n\r\n")
_METHODS = np.frombuffer(b"POSTGET PUT PATCDELE", ">u4").astype(np.int64)
_LENGTH, _ENCODING = literal(b"content-length:"), literal(b"transfer-encoding:")
_LOCATION, _SPACE = literal(b"location:"), literal(b" ")


class Framing:
    def __init__(self) -> None:
        self._spool = Spool(np.zeros(MAX_STREAMS, _READER), LIFETIME)
        self._tables = np.zeros(MAX_STREAMS, hpack.TABLE)
        self._scratch = np.empty(MAX_HEADER_BYTES, np.uint8)

    def feed(self, runs: Batch, tally: Ints) -> Batch:
        """The `PART` rows in some runs of stream bytes, of which there is at least one."""
        spool, rows = self._spool, runs.rows
        incoming = int((rows["end"] - rows["start"]).sum())
        tally[Seen.OVERFLOW] += spool.renew(int(rows["clock"][0]), incoming)
        parts = np.empty((int(spool.top[0]) + incoming) // 3 + 2 * len(rows) + 1, PART)
        state = spool.owners, self._tables, spool.data, spool.top, self._scratch
        count = _frame(runs.data, rows, *state, parts, tally)
        return Batch(spool.data, parts[:count])


@helper
def _starts_headers_frame(data: Bytes, at: int) -> bool:
    flags, stream = u8(data, at + 4), u32(data, at + 5)
    return (
        u8(data, at + 3) == _HEADERS
        and 0 < u32(data, at) >> 8 <= _DEFAULT_FRAME_BYTES
        and flags & ~(_END_STREAM | _END_HEADERS | _PADDED | _PRIORITY) == 0
        and flags & _END_HEADERS != 0
        and stream & 0x80000001 == 1
    )


@helper
def _starts_http1(data: Bytes, at: int) -> bool:
    for method in _METHODS:
        if u32(data, at) == method:
            space = find(data[: at + 7], at + 3, _SPACE)
            return space < at + 7 and u8(data, space + 1) in (ord("/"), ord("h"))
    return has(data, at, _VERSION) and u8(data, at + 8) == ord(" ")


@helper
def _search(unread: Bytes, reader: Row) -> int:
    for at in range(len(unread) - _FRAME_HEADER + 1):
        first = unread[at]
        if first == 0 and _starts_headers_frame(unread, at):
            reader.mode = _HTTP2
        elif first == ord("P") and has(unread, at, _PREFACE[:_FRAME_HEADER]):
            reader.mode, reader.skip_left = _HTTP2, len(_PREFACE)
        elif ord("D") <= first <= ord("P") and _starts_http1(unread, at):
            reader.mode = _HTTP1
        if reader.mode != _SEARCHING:
            return at
    return max(len(unread) - _FRAME_HEADER + 1, 0)


@helper
def _http2_headers(
    unread: Bytes, table: Row, scratch: Bytes, text: Bytes, part: Row
) -> tuple[int, int]:
    """A HEADERS frame and its CONTINUATIONs. Returns the bytes used and the size of the text."""
    at = size = 0
    while at + _FRAME_HEADER <= len(unread):
        start, end = at + _FRAME_HEADER, at + _FRAME_HEADER + (u32(unread, at) >> 8)
        flags = u8(unread, at + 4)
        if end > MAX_HEADER_BYTES or (at and u8(unread, at + 3) != _CONTINUATION):
            part.code = BROKEN
            return 1, 0
        if end > len(unread):
            break
        padding = u8(unread, start) if flags & _PADDED else 0
        start += (1 if flags & _PADDED else 0) + (5 if flags & _PRIORITY else 0)
        fragment = unread[start : max(end - padding, 0)]
        copy(scratch[size:], fragment)
        size, at = size + len(fragment), end
        if flags & _END_HEADERS:
            part.code, head = decode_block(scratch[:size], table, text)
            part.flags = HEAD | (END if u8(unread, 4) & _END_STREAM else 0)
            return at, head
    return 0, 0


@helper
def _http2_frame(unread: Bytes, reader: Row, table: Row, part: Row) -> int:
    """Any frame but HEADERS. Only its header is used here: the rest is body, or is skipped."""
    size, kind, flags = u32(unread, 0) >> 8, u8(unread, 3), u8(unread, 4)
    # A frame of an unknown type is skipped (5.5), but a large one means that the place is lost.
    limit = MAX_FRAME_BYTES if kind <= _LAST_FRAME_TYPE else _DEFAULT_FRAME_BYTES
    if size > limit or (kind == _DATA and not reader.stream):
        part.code = BROKEN
        return 1
    if kind != _DATA:
        table.count = 0 if kind == _PUSH_PROMISE else table.count  # it adds entries, unseen
        reader.skip_left = size
        return _FRAME_HEADER
    prefix = 1 if flags & _PADDED and size else 0
    if len(unread) < _FRAME_HEADER + prefix:
        return 0
    reader.skip_left = min(u8(unread, _FRAME_HEADER), size - 1) if prefix else 0
    reader.body_left, reader.ends = size - prefix - reader.skip_left, flags & _END_STREAM
    part.flags = END if reader.ends and not reader.body_left else 0
    return _FRAME_HEADER + prefix


@helper
def _field(head: Bytes, name: Bytes) -> int:
    """Where the value of a header field starts, or the length of `head`."""
    line = find(head, 0, _LINE_END) + 2
    while line < len(head):
        at = line
        while at - line < len(name) and u8(head, at) | 0x20 == name[at - line]:
            at += 1
        if at - line == len(name):
            while u8(head, at) in (ord(" "), ord("\t")):
                at += 1
            return at
        line = find(head, line, _LINE_END) + 2
    return len(head)


@helper
def _http1_head(unread: Bytes, reader: Row, text: Bytes, part: Row) -> tuple[int, int]:
    """A start line and header fields. Returns the bytes used and the size of the text."""
    end = find(unread[:MAX_HEADER_BYTES], 0, _BLANK_LINE)
    if end == MAX_HEADER_BYTES:
        part.code = BROKEN
        return end, 0
    if end == len(unread):
        return 0, 0
    head = unread[:end]
    is_response = has(head, 0, _VERSION)
    part.code = min(max(number(head, 9, 10), 100), 999) if is_response else REQUEST
    at = _field(head, _LOCATION) if is_response else find(head, 0, _SPACE) + 1
    size = 0
    while size < MAX_TEXT and u8(head, at + size) > ord(" ") and u8(head, at + size) != ord("?"):
        text[size] = head[at + size]
        size += 1
    is_chunked = _field(head, _ENCODING) < len(head)
    reader.mode, reader.ends = (_CHUNKS, False) if is_chunked else (_SEARCHING, True)
    reader.body_left = 0 if is_chunked else max(number(head, _field(head, _LENGTH), 10), 0)
    reader.stream = _HTTP1_STREAM
    part.flags = HEAD | (0 if is_chunked or reader.body_left else END)
    return end + len(_BLANK_LINE), size


@helper
def _http1_chunk(unread: Bytes, reader: Row, part: Row) -> int:
    end = find(unread[:MAX_TEXT], 0, _LINE_END)
    if end == MAX_TEXT or digit(u8(unread, 0)) > 15:
        part.code = BROKEN
        return 1
    if end == len(unread):
        return 0
    reader.body_left, reader.skip_left = number(unread, 0, 16), len(_LINE_END)
    if not reader.body_left:
        reader.mode, reader.skip_left, part.flags = _SEARCHING, 0, END
    return end + len(_LINE_END)


@helper
def _is_tls_record(data: Bytes) -> bool:
    return 0x14 <= u8(data, 0) <= 0x17 and 0x0300 <= u16(data, 1) <= 0x0304 and u8(data, 3) <= 0x48


@kernel
def _frame(
    data: Bytes,
    runs: Rows,
    readers: Rows,
    tables: Rows,
    spool: Bytes,
    top: Ints,
    scratch: Bytes,
    parts: Rows,
    tally: Ints,
) -> int:
    count = 0
    for index in range(len(runs)):
        run = runs[index]
        reader, table, fresh = readers[run.code], tables[run.code], data[run.start : run.end]
        reader.clock = run.clock
        if run.flags & (OPENS | AFTER_GAP) and (run.flags & OPENS or reader.mode != _TLS):
            if reader.mode == _HTTP2:
                table.count = 0
            reader.mode, reader.body_left, reader.skip_left = _SEARCHING, 0, 0
            reader.start = reader.end
        if reader.mode == _SEARCHING and not reader.body_left and _is_tls_record(fresh):
            reader.mode = _TLS
            tally[Seen.TLS.value] += 1
        if reader.mode == _TLS:
            continue
        tally[Seen.OVERFLOW.value] += not append(spool, top, reader, fresh)

        while reader.start < reader.end:
            unread, part, mode = spool[reader.start : reader.end], parts[count], reader.mode
            text = spool[top[0] : top[0] + 2 * MAX_TEXT]
            part.run, part.code, part.flags, part.start, size = index, 0, 0, top[0], 0
            if len(text) < 2 * MAX_TEXT:
                used, part.code = len(unread), BROKEN
            elif reader.body_left:
                used = size = min(reader.body_left, len(unread))
                reader.body_left -= used
                # What the snap length left of a body is all that there will be.
                is_last = not reader.body_left or (used == len(unread) and run.missing > 0)
                part.start, part.flags = (
                    reader.start,
                    BODY | (END if reader.ends and is_last else 0),
                )
            elif reader.skip_left:
                used = min(reader.skip_left, len(unread))
                reader.skip_left -= used
            elif mode == _SEARCHING:
                used = _search(unread, reader)
            elif mode == _HTTP1:
                used, size = _http1_head(unread, reader, text, part)
            elif mode == _CHUNKS:
                used = _http1_chunk(unread, reader, part)
            elif len(unread) < _FRAME_HEADER:
                break
            else:
                reader.stream = u32(unread, 5) & 0x7FFFFFFF
                if u8(unread, 3) == _HEADERS:
                    used, size = _http2_headers(unread, table, scratch, text, part)
                else:
                    used = _http2_frame(unread, reader, table, part)
            reader.start += used
            if part.code == BROKEN:
                tally[Seen.BROKEN_HTTP.value] += 1
                reader.mode, table.count = _SEARCHING, 0
            elif part.flags:
                part.stream, part.end = reader.stream, part.start + size
                top[0] += size if part.flags & HEAD else 0
                count += 1
            elif not used and reader.mode == mode:
                break
    return count
