"""Folds that hold whole recordings or subscribers out.

Neighbouring rows of one recording are near copies, so shuffled rows flatter a model.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.learning.metrics import Labels


def by_group(
    groups: Labels, folds: int, seed: int = 0, labels: Labels | None = None
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Row indices to train and to test on. Each group is tested once, and never on both sides.

    With fewer groups than `folds`, each is a fold. With `labels`, groups that hold the same
    classes are dealt evenly over the folds.
    """
    group = _ranks(groups)
    count = int(group.max(initial=-1)) + 1
    if count < 2 or folds < 2:
        raise ValueError("holding out needs at least two groups and two folds")
    keys = [np.random.default_rng(seed).permutation(count)]
    if labels is not None:
        label = _ranks(labels)
        holds = np.zeros((label.max() + 1, count), np.int64)
        holds[label, group] = 1
        keys += list(holds)
    fold_of = np.empty(count, np.int64)
    fold_of[np.lexsort(keys)] = np.arange(count) % folds
    for fold in range(min(folds, count)):
        is_tested = fold_of[group] == fold
        yield np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _ranks(values: Labels) -> NDArray[np.int64]:
    return (pl.Series(values).rank("dense").cast(pl.Int64) - 1).to_numpy()
