"""A bundled model's boosted trees, loaded into LightGBM, scikit-learn, ONNX Runtime and TL2cgen."""

from collections.abc import Callable, Iterator
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import tl2cgen
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.special import expit, softmax
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

from cellsight.learning import Estimator
from cellsight.learning.forest import LEAF, Forest

Scorer = Callable[[np.ndarray], np.ndarray]
"""Rows to probabilities. With two classes, the second's alone will do."""

_THREADS = 2
_NAN_IS_MISSING, _MISSING_GOES_LEFT = 8, 2
"""Bits of LightGBM's `decision_type` (include/LightGBM/tree.h)."""


def scorers(estimator: Estimator, library: Path) -> dict[str, Scorer]:
    """TL2cgen compiles the trees into `library`."""
    trees = list(_trees(estimator.scorer))
    width, outputs = len(estimator.features), int(estimator.scorer.output.max()) + 1
    booster = lightgbm.Booster(model_str=_lightgbm_text(trees, width, outputs))

    inputs = [("rows", FloatTensorType([None, width]))]
    graph = onnxmltools.convert_lightgbm(booster, initial_types=inputs, zipmap=False)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)

    model = treelite.frontend.from_lightgbm(booster)
    tl2cgen.export_lib(model, "gcc", library, {"parallel_comp": _THREADS, "quantize": 1})
    compiled = tl2cgen.Predictor(library, nthread=_THREADS)
    return {
        "LightGBM": booster.predict,
        "scikit-learn": _scikit_learn(trees, outputs),
        "ONNX Runtime": lambda rows: session.run(["probabilities"], {"rows": rows})[0],
        "TL2cgen": lambda rows: compiled.predict(tl2cgen.DMatrix(rows.astype(float)))[:, 0],
    }


def _trees(forest: Forest) -> Iterator[np.ndarray]:
    """Each tree as scikit-learn's nodes."""
    nodes = np.zeros(len(forest.feature), PREDICTOR_RECORD_DTYPE)
    nodes["is_leaf"], nodes["feature_idx"] = forest.feature == LEAF, forest.feature.clip(0)
    nodes["num_threshold"], nodes["missing_go_to_left"] = forest.threshold, forest.missing_left
    nodes["value"] = forest.value[:, 0]
    root, waiting = 0, []
    for at, is_leaf in enumerate(nodes["is_leaf"]):
        if not is_leaf:
            nodes["left"][at] = at + 1 - root
            waiting.append(at)
        elif waiting:
            nodes["right"][waiting.pop()] = at + 1 - root
        else:
            yield nodes[root : at + 1]
            root = at + 1


def _scikit_learn(trees: list[np.ndarray], outputs: int) -> Scorer:
    """What HistGradientBoostingClassifier does to predict. It cannot be given trees."""
    no_categories = np.zeros((0, 8), np.uint32)
    predictors = [TreePredictor(tree, no_categories, no_categories) for tree in trees]

    def score(rows: np.ndarray) -> np.ndarray:
        rows, no_map = rows.astype(np.float64), np.zeros(rows.shape[1], np.uint32)
        sums = np.zeros((len(rows), outputs), order="F")
        for index, predictor in enumerate(predictors):
            sums[:, index % outputs] += predictor.predict(rows, no_categories, no_map, _THREADS)
        return expit(sums) if outputs == 1 else softmax(sums, axis=1)

    return score


def _lightgbm_text(trees: list[np.ndarray], width: int, outputs: int) -> str:
    objective = "binary sigmoid:1" if outputs == 1 else f"multiclass num_class:{outputs}"
    lines = [
        "tree\nversion=v4\nlabel_index=0",
        f"num_class={outputs}\nnum_tree_per_iteration={outputs}",
        f"max_feature_idx={width - 1}\nobjective={objective}",
        "feature_names=" + " ".join(f"f{index}" for index in range(width)),
        "feature_infos=" + " ".join(["[0:1]"] * width),
    ]
    for index, tree in enumerate(trees):
        is_leaf = tree["is_leaf"] == 1
        number = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
        splits = tree[~is_leaf]
        arrays = {
            "split_feature": splits["feature_idx"],
            "split_gain": np.ones(len(splits)),
            "threshold": splits["num_threshold"],
            "decision_type": _NAN_IS_MISSING + _MISSING_GOES_LEFT * splits["missing_go_to_left"],
            "left_child": number[splits["left"]],
            "right_child": number[splits["right"]],
            "leaf_value": tree["value"][is_leaf],
        }
        lines.append(f"\nTree={index}\nnum_leaves={is_leaf.sum()}\nnum_cat=0")
        lines += (f"{key}={' '.join(map(str, values.tolist()))}" for key, values in arrays.items())
    return "\n".join([*lines, "\n\nend of trees\n"])
