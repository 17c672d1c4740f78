"""Whole HTTP messages from the parts of interleaved streams.

A message's bytes are its path or location (the first `head` of them) and then its body.
"""

import numpy as np

from cellsight.capture.batch import SECOND, UNIT, Batch
from cellsight.capture.framing import BODY, END, HEAD, Framing
from cellsight.capture.hpack import REQUEST, UNKNOWN_STATUS
from cellsight.capture.octets import mix
from cellsight.capture.recent import new_recent, touch
from cellsight.capture.spool import SPAN, Spool, append
from cellsight.capture.tally import Seen
from cellsight.kernels import Bytes, Ints, Rows, kernel

MAX_UNFINISHED = 1 << 14
"""Messages whose body is awaited. It follows the headers at once, so few ever are."""
MAX_MESSAGE_BYTES = 1 << 16
"""The rest is left off. The messages of a procedure take one or two kilobytes."""
LIFETIME = 30 * SECOND

_MESSAGE = np.dtype([*SPAN, *((name, "i8") for name in ("is_open", "time", "head", "code"))])


class Http:
    def __init__(self) -> None:
        self._framing = Framing()
        self._streams = new_recent(MAX_UNFINISHED)
        self._spool = Spool(np.zeros(MAX_UNFINISHED, _MESSAGE), LIFETIME)

    def feed(self, runs: Batch, tally: Ints) -> Batch:
        spool = self._spool
        if not len(runs.rows):
            return runs
        data, parts = self._framing.feed(runs, tally)
        incoming = int((parts["end"] - parts["start"]).sum())
        tally[Seen.OVERFLOW] += spool.renew(int(runs.rows["clock"][0]), incoming)
        messages = np.empty(len(parts), UNIT)
        state = self._streams, spool.owners, spool.data, spool.top
        count = _assemble(data, parts, runs.rows, *state, messages, tally)
        return Batch(spool.data, messages[:count])


@kernel
def _assemble(
    data: Bytes,
    parts: Rows,
    runs: Rows,
    streams: Rows,
    drafts: Rows,
    spool: Bytes,
    top: Ints,
    messages: Rows,
    tally: Ints,
) -> int:
    count = 0
    for index in range(len(parts)):
        part = parts[index]
        run, piece = runs[part.run], data[part.start : part.end]
        slot, is_new = touch(streams, mix(run.flow, part.stream), run.clock, LIFETIME)
        draft = drafts[slot]
        draft.clock, draft.is_open = run.clock, draft.is_open and not is_new
        is_trailer = draft.is_open and part.code == UNKNOWN_STATUS
        if part.flags & HEAD and not is_trailer:
            draft.start, draft.is_open = draft.end, True
            draft.time, draft.head, draft.code = run.time, len(piece), part.code
            tally[Seen.HTTP_REQUEST.value] += part.code == REQUEST
            tally[Seen.LOST_PATH.value] += part.code == REQUEST and not len(piece)
        elif not draft.is_open:
            continue
        room = MAX_MESSAGE_BYTES - (draft.end - draft.start)
        if part.flags & (HEAD | BODY) and not append(spool, top, draft, piece[:room]):
            tally[Seen.OVERFLOW.value] += 1
        if part.flags & END:
            messages[count] = run
            message = messages[count]
            message.time, message.sequence, message.code = draft.time, part.stream, draft.code
            message.start, message.end, message.head = draft.start, draft.end, draft.head
            draft.start, draft.is_open = draft.end, False
            count += 1
    return count
