"""Outputs that appear whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cellsight.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once the block ends without an error.

    "-" is standard output. A device or a pipe is written directly.
    """
    if os.fspath(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    is_special = Path(path).exists() and not Path(path).is_file()
    target = Path(path).resolve()
    draft = Path(path) if is_special else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        file = draft.open("wb")
    except OSError as error:
        raise InputError(path, f"cannot be written: {error.strerror}") from None
    if is_special:
        with file:
            yield file
        return
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
