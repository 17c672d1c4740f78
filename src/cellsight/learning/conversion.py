"""Fitted LightGBM and scikit-learn models as plain arrays. Neither library is imported."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cellsight.learning.classics import NaiveBayes, SupportVectors
from cellsight.learning.forest import LEAF, Forest

Scorer = Forest | NaiveBayes | SupportVectors

_LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM reads any value no larger than this as 0 (kZeroThreshold)."""


def convert(fitted: Any) -> Scorer:
    if hasattr(booster := getattr(fitted, "booster_", fitted), "dump_model"):
        return _from_lightgbm(booster.dump_model())
    match type(fitted).__name__:
        case "RandomForestClassifier" | "ExtraTreesClassifier":
            return _from_sklearn([tree.tree_ for tree in fitted.estimators_])
        case "DecisionTreeClassifier":
            return _from_sklearn([fitted.tree_])
        case "GaussianNB":
            return NaiveBayes(*map(_doubles, (fitted.class_prior_, fitted.theta_, fitted.var_)))
        case "SVC" if fitted.kernel == "rbf":
            # Only the private attribute holds the number that gamma="scale" came to.
            parts = fitted.dual_coef_[0], fitted.intercept_[0], fitted._gamma
            return SupportVectors(*map(_doubles, (fitted.support_vectors_, *parts)))
    raise ValueError(f"a {type(fitted).__name__} cannot be stored")


def scaling_of(scaler: Any) -> NDArray[np.float64]:
    """A fitted scaler as two rows: what to subtract from each feature, and what to divide by."""
    match type(scaler).__name__:
        case "StandardScaler" if scaler.with_mean and scaler.with_std:
            return _doubles([scaler.mean_, scaler.scale_])
        case "MinMaxScaler" if not scaler.clip:
            return _doubles([-scaler.min_ / scaler.scale_, 1 / scaler.scale_])
    raise ValueError(f"this {type(scaler).__name__} cannot be stored")


def _from_lightgbm(model: dict[str, Any]) -> Forest:
    objective, *settings = model["objective"].split()
    if objective not in ("binary", "multiclass") or model["average_output"]:
        raise ValueError("only boosted binary and multiclass LightGBM models can be stored")
    steepness = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
    trees = model["tree_info"]
    nodes = [node for tree in trees for node in _lightgbm_nodes(tree["tree_structure"])]
    feature, threshold, missing_left, value = zip(*nodes, strict=True)
    return Forest(
        np.array(feature, np.int32),
        _rounded_down(threshold),
        np.array(missing_left),
        _doubles(value)[:, None] * steepness,
        np.arange(len(trees), dtype=np.int32) % np.int32(model["num_tree_per_iteration"]),
        "logistic" if objective == "binary" else "softmax",
    )


def _lightgbm_nodes(root: dict[str, Any]) -> Iterator[tuple[int, float, bool, float]]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if "leaf_value" in node and "leaf_coeff" not in node:
            yield LEAF, 0, False, node["leaf_value"]
            continue
        if node.get("decision_type") != "<=" or node["missing_type"] == "Zero":
            raise ValueError("categorical splits, linear trees and zero_as_missing are not stored")
        threshold = node["threshold"]
        # A feature that was never missing in training reads NaN as 0.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        if -_LIGHTGBM_ZERO <= threshold < 0:
            threshold = np.nextafter(-_LIGHTGBM_ZERO, -1)
        yield node["split_feature"], threshold, missing_left, node["internal_value"]
        waiting += node["right_child"], node["left_child"]


def _from_sklearn(trees: list[Any]) -> Forest:
    parts = []
    for tree in trees:
        order = list(_preorder(tree.children_left.tolist(), tree.children_right.tolist()))
        feature = np.where(tree.children_left < 0, LEAF, tree.feature)
        arrays = feature, tree.threshold, tree.missing_go_to_left, tree.value[:, 0]
        parts.append([array[order] for array in arrays])
    feature, threshold, missing_left, shares = map(np.concatenate, zip(*parts, strict=True))
    return Forest(
        feature.astype(np.int32),
        _rounded_down(threshold),
        missing_left.astype(bool) & (feature != LEAF),
        shares / len(trees),
        np.zeros(len(trees), np.int32),
        "identity",
    )


def _preorder(left: list[int], right: list[int]) -> Iterator[int]:
    waiting = [0]
    while waiting:
        yield (node := waiting.pop())
        if left[node] >= 0:
            waiting += right[node], left[node]


def _rounded_down(thresholds: ArrayLike) -> NDArray[np.float32]:
    """Single-precision thresholds that part single-precision values as the doubles do."""
    largest = float(np.finfo(np.float32).max)
    exact = _doubles(thresholds).clip(-largest, largest)
    near = exact.astype(np.float32)
    return np.nextafter(near, np.float32(-np.inf), out=near, where=near > exact)


def _doubles(values: ArrayLike) -> NDArray[np.float64]:
    return np.array(values, np.float64)
