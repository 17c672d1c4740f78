"""The packets of a network interface, through tcpdump, with a count of those that it dropped."""

import atexit
import re
import shutil
import signal
import socket
import subprocess
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial
from io import BufferedReader
from threading import Event, Thread
from typing import cast

from cellsight.errors import InputError

DROPPED = "packets that the kernel dropped"

_BUFFER_KIB = 1 << 16
"""The kernel's: some seconds of a large core's signalling, for while cellsight is busy."""
_COUNT_EVERY_S = 2
_DROPS = re.compile(r"(\d+) packets? dropped by kernel")


def is_interface(name: str) -> bool:
    return name in ("any", *(known for _, known in socket.if_nameindex()))


def capture(interface: str, filter: str, losses: Counter[str], stop: Event) -> Iterator[bytes]:
    """A pcap stream. It ends once `stop` is set."""
    if not (tcpdump := shutil.which("tcpdump") or shutil.which("tcpdump", path="/usr/sbin")):
        raise InputError(interface, "is a network interface: install tcpdump to capture from it")
    # Without --immediate-mode the kernel hands over whole buffers, a second apart at the latest.
    options = ["-i", interface, "-B", str(_BUFFER_KIB), "-n", "-U", "--immediate-mode", "-w", "-"]
    with subprocess.Popen(
        [tcpdump, *options, "--", filter],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Ctrl-C must not end it before cellsight knows that it is stopping.
        start_new_session=True,
    ) as process:
        atexit.register(process.kill)
        said, is_listening = deque[str](maxlen=2), Event()
        lines = cast(BufferedReader, process.stderr)
        listener = Thread(target=_listen, args=(lines, said, is_listening, losses), daemon=True)
        listener.start()
        Thread(target=_ask_for_counts, args=(process, is_listening, stop), daemon=True).start()
        yield from iter(partial(cast(BufferedReader, process.stdout).read1, 1 << 16), b"")
        listener.join()
    if not stop.is_set():
        raise InputError(interface, f"cannot be captured: {' '.join(said) or 'tcpdump ended'}")


def _listen(
    lines: Iterable[bytes], said: deque[str], is_listening: Event, losses: Counter[str]
) -> None:
    for line in (raw.decode(errors="replace").strip() for raw in lines):
        if drops := _DROPS.search(line):
            losses[DROPPED] = int(drops[1])
        elif "listening on" in line:
            is_listening.set()
        elif "packet" not in line or "filter" not in line:
            said.append(line.removeprefix("tcpdump: "))


def _ask_for_counts(process: subprocess.Popen[bytes], is_listening: Event, stop: Event) -> None:
    while not stop.wait(_COUNT_EVERY_S):
        if is_listening.is_set():  # before that, the signal would end it
            process.send_signal(signal.SIGUSR1)
    process.terminate()
