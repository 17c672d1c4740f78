"""The model in force for each job, which a data folder can replace while `watch` runs."""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from cellsight.errors import InputError
from cellsight.learning import Model
from cellsight.settings import Settings
from cellsight.slices.verdicts import MODELS as SLICE_MODELS
from cellsight.store import Store
from cellsight.storms.models import MODELS as STORM_MODELS
from cellsight.storms.models import run_model

SHELVES = {shelf.job: shelf for shelf in (STORM_MODELS, SLICE_MODELS)}

TRIAL_ROWS = 200_000
"""The newest stored procedures, on which a new storm model is tried."""
_FEWEST_TO_COMPARE = 20

_log = logging.getLogger(__name__)


def load(path: Path, method: str | None = None) -> Model:
    return SHELVES.get(str(Model.load(path).job), STORM_MODELS).load(path, method)


class InForce:
    """A model that was named at the start holds until the data folder's own changes."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._method = store, settings.method
        self._paths = {job: store.models.in_force(job) for job in SHELVES}
        self._named = {
            model.job: model for model in (load(p, self._method) for p in settings.models)
        }
        self._models = {
            job: self._named.get(job) or shelf.load(self._paths[job], self._method)
            for job, shelf in SHELVES.items()
        }

    def __getitem__(self, job: str) -> Model:
        return self._models[job]

    def refresh(self) -> None:
        for job, shelf in SHELVES.items():
            if (path := self._store.models.in_force(job)) == self._paths[job]:
                continue
            self._paths[job] = path
            try:
                choice = path or self._named.get(job)
                self._models[job] = shelf.load(choice, self._models[job].method)
            except InputError as error:
                _log.warning("%s; the %s model stays as it was", error, job)
            else:
                name = path.name if path else "the first one"
                _log.info("The %s model is now %s.", job, name, extra={"facts": {"model": name}})


def check_on_stored(model: Model, store: Store) -> str | None:
    """Refuse a storm model that would accuse most subscribers. Gives what it would have done."""
    parts, rows = [], 0
    for part in reversed(store.procedures.parts() if model.job == "storms" else []):
        if rows < TRIAL_ROWS:
            parts.append(part)
            rows += part.rows
    if not parts:
        return None
    recent = list(store.procedures.in_order(parts[-1].first_seq))
    subscribers = pl.concat(recent)["subscriber"].n_unique()
    accused, before = (
        _accused(it, recent) for it in (model, STORM_MODELS.load(None, model.method))
    )
    outcome = f"accuses {accused:,} of {subscribers:,} subscribers, and the bundled one {before:,}"
    if subscribers >= _FEWEST_TO_COMPARE and accused > max(subscribers / 2, 2 * before):
        raise InputError("the model", f"{outcome}: give --force to use it all the same")
    return outcome


def _accused(model: Model, procedures: Sequence[pl.DataFrame]) -> int:
    return pl.concat(run_model(model, procedures))["subscriber"].drop_nulls().n_unique()
