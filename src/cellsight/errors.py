"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file or setting that cannot be used. The message is one line: what, then why."""

    def __init__(self, subject: object, cause: str) -> None:
        super().__init__(subject, cause)
        self.subject = str(subject)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}"


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """For imports whose libraries come only with an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        cause = f'is not installed: in cellsight\'s folder, run pip install ".[{extra}]"'
        raise InputError(error.name, cause) from None
