"""Zips of JSON and NumPy arrays, as models and checkpoints are, read within a limit."""

import zipfile
import zlib
from io import BytesIO
from tokenize import TokenError
from typing import Any

from numpy.lib.format import read_array
from numpy.typing import NDArray

from cellsight.errors import InputError

MAX_BYTES = 1 << 29
"""Unpacked. A forest of 1,000 trees with 10,000 leaves each fits."""

DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # in the archive
    *(ValueError, TypeError, LookupError, AttributeError, MemoryError, OverflowError),  # in a part
    *(SyntaxError, TokenError),  # in an array's header
)


def check_size(archive: zipfile.ZipFile, name: object) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InputError(name, f"unpacks to more than the limit of {MAX_BYTES >> 20} MiB")


def read_part(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is packed by a method whose output cannot be bounded")
    with archive.open(member) as file:
        return file.read(member.file_size)


def read_numbers(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    return read_array(BytesIO(read_part(archive, name)), allow_pickle=False)
