"""Fits one basis's trees, calibrates them and notes the range of what they saw."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.errors import InputError
from cellsight.learning import Estimator
from cellsight.learning.forest import Forest, softmax
from cellsight.learning.sweeping import Floats
from cellsight.slices.bases import FEATURES
from cellsight.slices.verdicts import CLASSES

_SMALL = {"feature_fraction": 0.5, "lambda_l2": 10, "min_data_in_leaf": 30, "max_bin": 63}
SETTINGS: dict[str, dict[str, Any]] = {
    "payload": _SMALL | {"num_iterations": 50, "num_leaves": 15, "learning_rate": 0.2},
    "blocks": _SMALL | {"num_iterations": 80, "num_leaves": 20, "learning_rate": 0.15},
    # There are few independent captures to learn from, so these trees are tiny and random.
    "kpi": _SMALL
    | {"num_iterations": 80, "num_leaves": 6, "learning_rate": 0.15, "extra_trees": True}
    | {"feature_fraction": 0.3},
    # The paper gives the boosting type, bagging and the rate. The rest is our reading.
    "paper": {"num_iterations": 500, "learning_rate": 0.01}
    | {"bagging_fraction": 0.8, "bagging_freq": 1},
}

_SIMULATED_WEIGHT = {"payload": 0.5, "blocks": 1.0}
"""Against 1 for the real recordings. Block sizes differ more from cell to cell than payloads do."""
_MMTC_WEIGHT_BY_BLOCKS = 0.25
"""Against 1 for the other classes. Padding makes a sensor look like any sparse exchange, such as
a flow's first packets, and sensors send few of a cell's records."""
_TEMPERATURES = np.geomspace(0.5, 8, 41)
_RANGE_QUANTILE, _RANGE_MARGIN = 0.001, 1.5


def boost(
    features: Floats, labels: NDArray[Any], weights: Floats | None, basis: str, seed: int
) -> Any:
    """A LightGBM booster. `labels` count from 0, and none is skipped."""
    import lightgbm

    classes = int(labels.max()) + 1
    objective: dict[str, Any] = {"objective": "multiclass", "num_class": classes}
    settings = SETTINGS[basis] | ({"objective": "binary"} if classes == 2 else objective)
    # One thread, so that the same data and seed give the same model on any machine.
    settings |= {"seed": seed, "num_threads": 1, "force_col_wise": True, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(features, labels, weight=weights))


def usable(examples: pl.DataFrame, basis: str) -> pl.DataFrame:
    """The paper knows two classes. Simulation adds no class that the real recordings lack."""
    classes = examples.filter(~pl.col("is_simulated"))["label"].unique().to_list()
    if basis == "paper":
        classes = [label for label in classes if CLASSES[label] != "mMTC"]
    return examples.filter(pl.col("label").is_in(classes))


def fit(examples: pl.DataFrame, basis: str, seed: int) -> Estimator:
    present, labels = np.unique(examples["label"], return_inverse=True)
    classes = [CLASSES[label] for label in present]
    if len(classes) < 2:
        shown = f"only {classes[0]}" if classes else "no class"
        raise InputError(
            "input", f"the recordings to train on show {shown}: two classes are needed"
        )
    weights = _weights(examples, basis)
    booster = boost(examples["features"].to_numpy(), labels, weights / weights.mean(), basis, seed)
    return Estimator.from_fitted(booster, FEATURES[basis], classes)


def best_temperature(folds: list[tuple[Estimator, pl.DataFrame]], basis: str) -> float:
    """What to divide scores by, for the least log loss on examples that were held out."""
    losses = np.zeros(len(_TEMPERATURES))
    everything = pl.concat(examples for _, examples in folds)
    weights = np.split(_weights(everything, basis), np.cumsum([len(e) for _, e in folds])[:-1])
    for (estimator, examples), weight in zip(folds, weights, strict=True):
        truth = examples["label"].to_numpy()[:, None] == [*map(CLASSES.index, estimator.classes)]
        scores = np.log(estimator.probabilities(examples["features"].to_numpy()).clip(1e-15)).T
        for index, temperature in enumerate(_TEMPERATURES):
            right = (softmax(scores / temperature) * truth).sum(axis=1)
            losses[index] -= weight @ np.log(right.clip(1e-9))
    return float(_TEMPERATURES[losses.argmin()])


def cooled(estimator: Estimator, temperature: float) -> Estimator:
    assert isinstance(estimator.scorer, Forest)
    value = estimator.scorer.value / temperature
    return replace(estimator, scorer=replace(estimator.scorer, value=value))


def feature_ranges(examples: pl.DataFrame) -> list[Any]:
    """The least and the greatest usual value, by class and feature, with some room to spare."""
    bounds = []
    for _, rows in examples.sort("label").group_by("label", maintain_order=True):
        features = pl.DataFrame(rows["features"].to_numpy()).fill_nan(None)
        least = features.quantile(_RANGE_QUANTILE).fill_null(-1e30).to_numpy()[0]
        greatest = features.quantile(1 - _RANGE_QUANTILE).fill_null(1e30).to_numpy()[0]
        bounds.append(
            (
                np.minimum(least * _RANGE_MARGIN, least / _RANGE_MARGIN),
                np.maximum(greatest * _RANGE_MARGIN, greatest / _RANGE_MARGIN),
            )
        )
    return list(np.swapaxes(bounds, 0, 1).tolist())


def _weights(examples: pl.DataFrame, basis: str) -> Floats:
    """Classes are balanced, but for the paper's method, where every record counts the same."""
    weight = pl.col("weight")
    if basis != "paper":
        share = pl.when("is_simulated").then(_SIMULATED_WEIGHT.get(basis, 0)).otherwise(1)
        weight = weight / weight.sum().over("label", "is_simulated") * share
    if basis == "blocks":
        is_mmtc = pl.col("label") == CLASSES.index("mMTC")
        weight *= pl.when(is_mmtc).then(_MMTC_WEIGHT_BY_BLOCKS).otherwise(1)
    return examples.select(weight).to_series().to_numpy()
