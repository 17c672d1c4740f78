"""A file that gets each stored alert as one line, once, whenever its writer is killed."""

import os
from pathlib import Path

from cellsight.outputs.alerts import to_lines
from cellsight.store.database import open_private
from cellsight.store.folder import Store


class AlertsFile:
    """It may be rotated, and processes that share a data folder may share it."""

    def __init__(self, store: Store, path: Path, format: str = "json") -> None:
        self._store, self._path, self._format = store, path, format
        self._name = f"alerts file {path.resolve()}"
        with store.database.explaining():
            open_private(path, "ab").close()

    def catch_up(self) -> None:
        database, incidents = self._store.database, self._store.incidents
        while incidents.alerts_after(self._place()[0], limit=1):
            with database.writing():
                number, size = self._place()
                if alerts := incidents.alerts_after(number):
                    text = to_lines((line for _, line in alerts), self._format)
                    database.leave_bookmark(self._name, [alerts[-1][0], self._append(text, size)])

    def _place(self) -> list[int]:
        """The number of the last alert that was written, and the file's size after it."""
        return self._store.database.bookmark(self._name)[0] or [0, 0]

    def _append(self, text: bytes, size: int) -> int:
        with open_private(self._path, "a+b") as file:
            # A writer that died before its bookmark left the start of this same text: after the
            # last line, or at the start of a file that was rotated since.
            for start in size, 0:
                file.seek(start)
                if (left := file.read(len(text))) and text.startswith(left):
                    break
            else:
                start, left = file.seek(0, os.SEEK_END), b""
            file.write(text[len(left) :])
            file.flush()
            os.fsync(file.fileno())
        return start + len(text)
