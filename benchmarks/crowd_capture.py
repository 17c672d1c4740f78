"""A simulated capture in which ever-new subscribers each register and open a session."""

import tempfile
from pathlib import Path

import numpy as np

from tests.core.flows import Core, Ue

_MARK = 0xDA6B5C00
"""The template's identifiers count up from here, so that they can be found in its bytes."""
_IMSI = "001011234567890"
_MSIN = bytes.fromhex("2143658709")
_PER_SECOND = 2000
_AT_ONCE = 50_000


def write_crowd(out: Path, subscribers: int) -> None:
    """N2 only. No connection is ever released, which is the worst case for memory."""
    header, template, records = _template()
    original = np.frombuffer(template, np.uint8)
    marks = _places(template, _MARK.to_bytes(4)[:3])
    tsns = [at + 16 + 14 + 20 + 16 for at in records]
    with out.open("wb") as file:
        file.write(header)
        for first in range(0, subscribers, _AT_ONCE):
            numbers = np.arange(first, min(first + _AT_ONCE, subscribers))
            data = np.tile(original, (len(numbers), 1))
            for at in [*marks, *tsns]:
                data[:, at : at + 3] = _octets(numbers, ">u4")[:, 1:]
            digits = numbers[:, None] // 10 ** np.arange(9, -1, -1) % 10
            for at in _places(template, _MSIN):
                data[:, at : at + 5] = digits[:, 1::2] << 4 | digits[:, ::2]
            for at in records:
                seconds, rest = np.divmod(numbers, _PER_SECOND)
                data[:, at : at + 4] = _octets(1_700_000_000 + seconds, "<u4")
                data[:, at + 4 : at + 8] = _octets(rest * 10**6 // _PER_SECOND, "<u4")
            file.write(data)


def _template() -> tuple[bytes, bytes, list[int]]:
    core = Core()
    core.numbers = iter(range(_MARK, _MARK + 256))
    core.call = lambda *_: lambda *_: None
    core.n4 = lambda *_: None
    ue = Ue(core, _IMSI)
    ue.register()
    ue.establish()
    with tempfile.TemporaryDirectory() as folder:
        content = core.save(Path(folder, "one.pcap")).read_bytes()
    header, template, records, at = content[:24], content[24:], [], 0
    while at < len(template):
        records.append(at)
        at += 16 + int.from_bytes(template[at + 8 : at + 12], "little")
    return header, template, records


def _places(content: bytes, part: bytes) -> list[int]:
    return [at for at in range(len(content)) if content.startswith(part, at)]


def _octets(numbers: np.ndarray, dtype: str) -> np.ndarray:
    return numbers.astype(dtype)[:, None].view(np.uint8)
