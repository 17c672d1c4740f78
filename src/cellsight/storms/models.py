"""Model files for storms, and the detector that each one makes."""

from collections.abc import Iterable, Iterator

import polars as pl

from cellsight.learning import Model
from cellsight.learning.shelf import Shelf
from cellsight.storms import habits
from cellsight.storms.detector import Detector
from cellsight.storms.examples import rebatch
from cellsight.storms.fitting import CLASSES
from cellsight.storms.incidents import to_table
from cellsight.storms.paper import minutes
from cellsight.storms.paper.detector import PaperDetector

JOB = "storms"
ESTIMATOR = "storm"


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


def run_model(model: Model, procedures: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Incidents, as they end."""
    estimator, settings = model.estimators[ESTIMATOR], model.metadata
    detector = (
        PaperDetector(estimator, settings["threshold"], settings["dataset"])
        if model.method == "paper"
        else Detector(estimator, settings["threshold"])
    )
    for batch in rebatch(procedures):
        if incidents := detector.push(batch):
            yield to_table(incidents)
    yield to_table(detector.finish())
