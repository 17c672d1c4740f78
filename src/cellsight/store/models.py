"""The models that a data folder has been given, by date. The newest is in force."""

from datetime import UTC, datetime
from pathlib import Path

from cellsight.errors import InputError
from cellsight.learning import Model
from cellsight.store.database import Database

_WITHDRAWN = ".withdrawn"


class Models:
    def __init__(self, database: Database) -> None:
        self._database = database

    def history(self, job: str) -> list[Path]:
        """Oldest first, with those that were rolled back."""
        return sorted(self._database.folder.glob(f"models/{job}/[0-9]*"))

    def in_force(self, job: str) -> Path | None:
        """None stands for the bundled model."""
        return max((path for path in self.history(job) if path.suffix == ".model"), default=None)

    def add(self, model: Model) -> Path:
        with self._database.explaining():
            folder = self._database.subfolder("models", model.job)
            path = folder / f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}.model"
            model.save(path)
            path.chmod(0o600)
        return path

    def roll_back(self, job: str) -> Path:
        """Withdraw the model in force, whose file is kept. Gives its new path."""
        if not (path := self.in_force(job)):
            raise InputError(self._database.folder, f"has no {job} model to roll back")
        return path.rename(path.with_suffix(_WITHDRAWN))
