"""The SQLite file of a data folder, shared by threads and by processes.

All SQL keeps to SQLite 3.34, which is what Python links to on Debian 11.
"""

import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO, cast

from cellsight.errors import InputError

FORMAT_VERSION = 1
FILE_NAME = "cellsight.sqlite"

_APPLICATION_ID = int.from_bytes(b"cell", "big")
LOCK_WAIT_S = 60
"""Far longer than any writer's turn, even on a machine that is swapping."""


def open_private(path: Path, mode: str) -> BinaryIO:
    """`open`, but a new file is readable by its owner only: IMSIs are personal data."""
    return cast(BinaryIO, open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)))


@contextmanager
def _taking_turns_at(folder: Path) -> Iterator[None]:
    """SQLite does not wait for a rival while it turns to WAL: it fails at once."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # A child that was forked meanwhile has a copy, so closing alone would not unlock it.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


class Database:
    def __init__(self, folder: Path, *, create: bool) -> None:
        self.folder = folder
        self._local = threading.local()
        if not (create or (folder / FILE_NAME).exists()):
            raise InputError(folder, "is not a data folder: `cellsight watch` makes one")
        with self.explaining(), _taking_turns_at(folder):
            if not (folder / FILE_NAME).exists():
                if not any(folder.iterdir()):
                    folder.chmod(0o700)
                open_private(folder / FILE_NAME, "ab").close()
            if not self.query("SELECT 1 FROM sqlite_master LIMIT 1"):
                self._lay_out()
        application, version = self._version()
        if application != _APPLICATION_ID:
            raise InputError(folder, f"has a {FILE_NAME} that is not cellsight's")
        if version != FORMAT_VERSION:
            raise InputError(folder, f"has format version {version}: upgrade cellsight to open it")

    def query(self, sql: str, /, *parameters: object, **named: object) -> list[Any]:
        with self.explaining():
            return self._connection().execute(sql, named or parameters).fetchall()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. Inside another on the same thread, it is part of that one."""
        with self.explaining():
            connection = self._connection()
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def bookmark(self, name: str) -> tuple[Any, bytes | None]:
        """The position and state that were last left under `name`, or two Nones."""
        found = self.query("SELECT position, state FROM bookmarks WHERE name = ?", name)
        return (json.loads(found[0][0]), found[0][1]) if found else (None, None)

    def leave_bookmark(self, name: str, position: object, state: bytes | None = None) -> None:
        with self.writing() as db:
            db.execute(
                "REPLACE INTO bookmarks VALUES (?, ?, ?)", (name, json.dumps(position), state)
            )

    def empty_log(self) -> None:
        """Until then, deleted rows are still in the file or its log. It waits for nobody."""
        with (
            self.explaining(),
            closing(sqlite3.connect(self.folder / FILE_NAME, timeout=0)) as impatient,
        ):
            impatient.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def subfolder(self, *names: str) -> Path:
        path = self.folder
        for name in names:
            (path := path / name).mkdir(0o700, exist_ok=True)
        return path

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A full disk or a damaged file becomes one line that names the folder."""
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            cause = str(getattr(error, "strerror", None) or error)
            subject = getattr(error, "filename", None) or self.folder
            raise InputError(subject, f"cannot be used: {cause[0].lower()}{cause[1:]}") from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise InputError(self.folder / FILE_NAME, f"is damaged: {error}") from None

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            opened = sqlite3.connect(
                self.folder / FILE_NAME, timeout=LOCK_WAIT_S, isolation_level=None
            )
            opened.row_factory = sqlite3.Row
            # FULL, because an alert goes out only once it would survive a power cut.
            # ON, because FAST leaves what has expired readable in the file's free pages.
            opened.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                "PRAGMA journal_size_limit = 67108864"
            )
            self._local.connection = opened
        return cast(sqlite3.Connection, self._local.connection)

    def _version(self) -> tuple[int, int]:
        (row,) = self.query("SELECT * FROM pragma_application_id, pragma_user_version")
        return row[0], row[1]

    def _lay_out(self) -> None:
        self.query("PRAGMA journal_mode = WAL")
        with self.writing() as db:
            for statement in (files(__package__) / "schema.sql").read_text().split(";\n"):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
