"""Outputs that appear whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from cellsight.errors import InputError
from cellsight.files.sources import as_path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once the block ends without an error.

    "-" is standard output. A device or a pipe is written directly.
    """
    if os.fspath(path) == "-":
        with _standard_output() as file:
            yield file
        return
    if (target := as_path(path)).exists() and not target.is_file():
        with _writing(target, path) as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with _writing(draft, path) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    if isinstance(stream := sys.stdout.buffer, FileIO):
        # PYTHONUNBUFFERED leaves a raw file, whose write may take only a part and raise nothing.
        with open(stream.fileno(), "wb", closefd=False) as file:
            yield file
    else:
        yield stream
        stream.flush()


class _Watched(FileIO):
    """Keeps the error of a failed write, which Polars would turn into one of its own."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            raise


class _Buffered(BufferedWriter):
    """Given the plain class, Polars writes straight to its descriptor."""


@contextmanager
def _writing(path: Path, name: object) -> Iterator[BinaryIO]:
    try:
        raw = _Watched(path, "wb")
    except OSError as error:
        raise InputError(name, f"cannot be written: {error.strerror}") from None
    try:
        with _Buffered(raw) as file:
            yield file
    except Exception:
        if raw.failure:
            raise InputError(name, f"cannot be written: {raw.failure.strerror}") from None
        raise
