"""Bytes that arrive over time, as a `Source` that the file readers can take."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

from cellsight.errors import InputError
from cellsight.files import Source
from cellsight.files.sources import BLOCK_BYTES, HEAD_BYTES

_FASTEST_POLL_S, _SLOWEST_POLL_S = 0.001, 0.1


class Stream(Source):
    """`depth` pieces may wait. After that their writer is slowed, or counts what it drops."""

    def __init__(self, name: str, pieces: Iterator[bytes], depth: int = 256) -> None:
        self.name, self.is_file, self.size = name, False, None
        self.losses = Counter()
        self.head = b""
        self.linger_s = 0.0
        """How long a block waits for more, where fewer batches matter more than the last ms."""
        self.waiting_since: float | None = None
        """Set while the reader has passed on all that has come."""
        self._unread: list[bytes] = []
        self._has_ended = False
        self._queue: Queue[bytes | Exception | None] = Queue(depth)
        Thread(target=self._pump, args=[pieces], name=name, daemon=True).start()

    def peek(self) -> bool:
        """Wait until `head` is longer. False if it never will be."""
        if len(self.head) >= HEAD_BYTES or not (block := self._next_block(BLOCK_BYTES)):
            return False
        self._unread.append(block)
        self.head = (self.head + block)[:HEAD_BYTES]
        return True

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        if self._unread:
            yield b"".join(self._unread)
            self._unread = []
        while block := self._next_block(size):
            yield block

    def _next_block(self, size: int) -> bytes:
        pieces: list[bytes] = []
        with suppress(Empty):
            while size > 0 and not self._has_ended:
                piece = self._queue.get_nowait() if pieces else self._wait()
                if isinstance(piece, Exception):
                    raise piece
                self._has_ended = piece is None
                pieces.append(piece or b"")
                size -= len(pieces[-1])
        self.is_caught_up = size > 0
        return b"".join(pieces)

    def _wait(self) -> bytes | Exception | None:
        with suppress(Empty):
            return self._queue.get_nowait()
        self.waiting_since = time.monotonic()
        piece = self._queue.get()
        self.waiting_since = None
        time.sleep(self.linger_s)
        return piece

    def _pump(self, pieces: Iterator[bytes]) -> None:
        try:
            for piece in filter(None, pieces):
                self._queue.put(piece)
        except Exception as error:  # noqa: BLE001 - the reader's thread raises it
            self._queue.put(error)
        self._queue.put(None)


def follow(path: Path, is_finished: Callable[[], bool]) -> Iterator[bytes]:
    """A file as it grows, then whatever takes its name or is written over it, as `tail -F`."""
    while True:
        try:
            file = path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(path, (error.strerror or "cannot be read").lower()) from None
        with file:
            grown_at, is_replaced = time.monotonic(), False
            while True:
                # The old file is read once more after either is noticed, for its last bytes.
                is_last = is_replaced or is_finished()
                while piece := file.read(BLOCK_BYTES):
                    grown_at = time.monotonic()
                    yield piece
                if is_last:
                    break
                quiet_s = time.monotonic() - grown_at
                time.sleep(min(max(quiet_s / 500, _FASTEST_POLL_S), _SLOWEST_POLL_S))
                is_replaced = _is_replaced(path, os.fstat(file.fileno()), file.tell())
        if not is_replaced:
            return


def _is_replaced(path: Path, opened: os.stat_result, position: int) -> bool:
    try:
        named = path.stat()
    except FileNotFoundError:
        return False
    if os.path.samestat(named, opened):
        return named.st_size < position
    # A writer keeps to its old file for a moment after a rotation has made the new, empty one.
    return named.st_size > 0
