"""A job's bundled models, and the choice between one of them and a user's own."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from cellsight.errors import InputError
from cellsight.learning.model import Model

METHODS = ("default", "paper")

ModelChoice = Model | str | os.PathLike[str] | None
"""A model, its file, or None for the bundled one."""


def check_method(method: str | None) -> str:
    if method not in (None, *METHODS):
        raise InputError("--method", f"must be {' or '.join(METHODS)}, not {method}")
    return method or "default"


class Shelf:
    """`is_usable` tells whether a model has the features and settings that the job computes."""

    def __init__(self, job: str, is_usable: Callable[[Model], bool]) -> None:
        self.job = job
        self._is_usable = is_usable
        self._bundled = cache(lambda method: Model.load(self.path(method), job))

    def path(self, method: str) -> Path:
        return Path(__file__).parents[1] / self.job / "bundled" / f"{method}.model"

    def load(self, choice: ModelChoice = None, method: str | None = None) -> Model:
        if choice is None:
            return self._bundled(check_method(method))
        model = choice if isinstance(choice, Model) else Model.load(choice, self.job)
        name = "the model" if isinstance(choice, Model) else choice
        if method is not None and check_method(method) != model.method:
            raise InputError(name, f"is for the {model.method} method, not the {method} one")
        if not self._is_usable(model):
            raise InputError(
                name, "has other features or settings than this release: train it again"
            )
        return model
