"""Model files for storms, and running one over a whole input."""

from collections.abc import Iterable, Iterator

import polars as pl

from cellsight.files import read_ahead
from cellsight.learning import Model
from cellsight.learning.shelf import Shelf
from cellsight.storms import habits
from cellsight.storms.detector import ESTIMATOR, Judge, Scorer
from cellsight.storms.examples import rebatch
from cellsight.storms.fitting import CLASSES
from cellsight.storms.incidents import to_table
from cellsight.storms.paper import minutes

__all__ = ["ESTIMATOR", "JOB", "MODELS", "run_model"]

JOB = "storms"


def _is_usable(model: Model) -> bool:
    estimator, threshold = model.estimators.get(ESTIMATOR), model.metadata.get("threshold")
    if not (estimator and estimator.classes == CLASSES and isinstance(threshold, float)):
        return False
    if model.method == "paper":
        known = set(estimator.features) <= set(minutes.FEATURES)
        return known and model.metadata.get("dataset") in list(minutes.CLOCKS)
    return (
        model.method == "default" and estimator.features == tuple(habits.FEATURES) and threshold > 0
    )


MODELS = Shelf(JOB, _is_usable)


def run_model(
    model: Model, procedures: Iterable[pl.DataFrame], *, ahead: bool = False
) -> Iterator[pl.DataFrame]:
    """Incidents, as they end. With `ahead`, a batch is scored while the last is judged."""
    scorer, judge = Scorer(model), Judge(model, closes_only=True)
    scored = map(scorer.push, rebatch(procedures))
    for batch in read_ahead(scored) if ahead else scored:
        if alerts := judge.push(batch):
            yield to_table(alert.incident for alert in alerts)
    yield to_table(alert.incident for alert in judge.finish())
