"""The one error that users are meant to see."""


class InputError(Exception):
    """A file or setting that cannot be used. The message is one line: what, then why."""

    def __init__(self, subject: object, cause: str) -> None:
        super().__init__(subject, cause)
        self.subject = str(subject)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}"
