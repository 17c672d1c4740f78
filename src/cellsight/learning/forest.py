"""The one tree scorer, for boosted trees and random forests alike.

Nodes are kept in preorder, which fixes the shape of each tree without child pointers: a model
file cannot name a node that does not exist.

Scoring follows QuickScorer (Lucchese et al., SIGIR 2015) in testing every split of a tree instead
of walking it. Each row starts at the leftmost leaf, and a split moves the rows that stand on its
own leftmost leaf and fail its test on to the leftmost leaf of its right branch. Over a block of
rows held by column that is one vector loop with no branch. Large trees are walked.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellsight.kernels import Ints, Row, Rows, kernel, unchecked
from cellsight.learning.cores import for_each

Floats = NDArray[np.floating[Any]]

LEAF = -1
"""The `feature` of a node that does not split."""

LINKS = ("identity", "logistic", "softmax")

_BLOCK_ROWS = 256
"""One block of every feature stays in the first or second cache."""
_PART_ROWS = 32 * _BLOCK_ROWS
"""What one thread takes at a time."""
_CACHE_LINE = 64

_MOST_SPLITS, _FEWEST_ROWS = 1000, 16
"""With more splits in a tree, or fewer rows to fill the vectors, walking is quicker."""

_LARGEST = np.finfo(np.float32).max

_TREE = np.dtype([("first_split", "i8"), ("splits", "i8"), ("first_leaf", "i8"), ("output", "i8")])
_SPLIT = np.dtype(
    [("column", "u4"), ("threshold", "f4"), ("first_leaf", "i4"), ("right_leaf", "i4")]
)
_Test = tuple[Floats, float, int, int]


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees over single-precision features. NaN is missing; infinity counts as the largest number.

    A row goes left where its value is at most the threshold.
    """

    feature: NDArray[np.int32]
    """For each node, tree after tree, in preorder."""
    threshold: NDArray[np.float32]
    missing_left: NDArray[np.bool_]
    value: NDArray[np.float64]
    """For each node, what it adds to its tree's outputs. Inner nodes serve `contributions`."""
    output: NDArray[np.int32]
    """For each tree, the first output that it adds to."""
    link: str
    """How summed outputs become probabilities: one of `LINKS`."""

    def check(self, features: int, classes: int) -> None:
        """Raise ValueError unless every index that scoring will use is in range."""
        nodes = (len(self.feature),)
        shapes = (self.feature.shape, self.threshold.shape, self.missing_left.shape)
        if {*shapes, self.value.shape[:-1]} != {nodes} or self.output.ndim != 1:
            raise ValueError("its trees' arrays differ in length")
        if not len(self.feature) or self.feature.min() < LEAF or self.feature.max() >= features:
            raise ValueError("a tree splits on a feature that it does not have")
        unfinished = np.cumsum(np.where(self.feature == LEAF, -1, 1))
        if unfinished[-1] != -len(self.output) or unfinished[:-1].min(initial=0) <= unfinished[-1]:
            raise ValueError("a tree is not whole")
        outputs = self._outputs + (self.link == "logistic")
        fits = outputs == classes and (self.link != "logistic" or classes == 2)
        if self.link not in LINKS or self.output.min() < 0 or not self.value.size or not fits:
            raise ValueError("its trees do not match its classes")
        if np.isnan(self.threshold).any():
            raise ValueError("a threshold is not a number")

    def probabilities(self, rows: Floats) -> Floats:
        result = np.empty((self._outputs + (self.link == "logistic"), len(rows))).T

        def score(start: int) -> None:
            part = slice(start, start + _PART_ROWS)
            scores = self._sum(rows[part], self._leaf_values, self._layout.trees, self._outputs)
            if self.link == "logistic":
                result[part] = logistic(scores[0])
            else:
                result[part] = softmax(scores) if self.link == "softmax" else scores.T

        for_each(score, range(0, len(rows), _PART_ROWS), len(rows))
        return result

    def contributions(self, rows: Floats) -> Floats:
        """How far each feature moved each class's score: (rows, classes, features).

        A split is credited with the change in expected score from its node to the branch taken
        (Saabas's method). Scores are log-odds for boosted trees and probabilities for forests.
        """
        features = rows.shape[1]
        credit = np.zeros((*self.value.shape, features))
        parents = self._layout.roots
        while len(parents := parents[self.feature[parents] != LEAF]):
            children = np.concatenate([parents + 1, self._layout.right[parents]])
            parents = np.tile(parents, 2)
            credit[children] = credit[parents]
            credit[children, :, self.feature[parents]] += self.value[children] - self.value[parents]
            parents = children
        values = credit.reshape(len(credit), -1)[self.feature == LEAF].T.copy()
        trees = self._layout.trees.copy()
        trees["output"] *= features
        sums = self._sum(rows, values, trees, self._outputs * features)
        by_output: Floats = sums.T.reshape(len(rows), self._outputs, features)
        return np.hstack([-by_output, by_output]) if self.link == "logistic" else by_output

    def _sum(self, rows: Floats, values: Floats, trees: Rows, outputs: int) -> Floats:
        layout = self._layout
        is_by_row = rows.strides[0] > rows.strides[1]
        cells = np.require(rows if is_by_row else rows.T, np.float32, ["C", "W"])
        scores = np.zeros((outputs, len(rows)))
        block = _aligned(len(layout.columns) + 1)
        leaves = block[-1].view(np.int32)
        _score(
            cells, is_by_row, layout.columns, trees, layout.splits, values, block, leaves, scores
        )
        return scores

    @cached_property
    def _outputs(self) -> int:
        return int(self.output.max()) + int(self.value.shape[1])

    @cached_property
    def _leaf_values(self) -> Floats:
        return np.ascontiguousarray(self.value[self.feature == LEAF].T)

    @cached_property
    def _layout(self) -> "_Layout":
        return _Layout(self)


class _Layout:
    """What the kernel reads, worked out from the order of the nodes."""

    def __init__(self, forest: Forest) -> None:
        is_split = forest.feature != LEAF
        splits_before = np.cumsum(is_split) - is_split
        leaves_before = np.arange(len(is_split)) - splits_before
        # A whole subtree has one more leaf than splits. So a split's right child is the next node
        # with the same balance, and a tree starts where the balance falls to a new low.
        balance = splits_before - leaves_before
        order = np.argsort(balance, kind="stable")
        self.right = np.zeros_like(order)
        self.right[order[:-1]] = order[1:]
        self.roots = np.flatnonzero(np.diff(np.minimum.accumulate(balance), prepend=1))

        self.trees = np.empty(len(self.roots), _TREE)
        self.trees["first_split"] = splits_before[self.roots]
        self.trees["splits"] = np.diff(splits_before[self.roots], append=is_split.sum())
        self.trees["first_leaf"] = leaves_before[self.roots]
        self.trees["output"] = forest.output

        wanted = forest.feature[is_split].astype(np.int64) * 2 + forest.missing_left[is_split]
        self.columns, column = np.unique(wanted, return_inverse=True)
        """For each column of a block: twice its feature, plus 1 if missing values go left."""
        self.splits = np.empty(len(column), _SPLIT)
        self.splits["column"] = column
        self.splits["threshold"] = forest.threshold[is_split].clip(-_LARGEST, _LARGEST)
        self.splits["first_leaf"] = leaves_before[is_split]
        self.splits["right_leaf"] = leaves_before[self.right[is_split]]


def logistic(log_odds: Floats) -> Floats:
    """Probabilities of two classes, (rows, 2), from the log-odds of the second."""
    both = np.empty((2, len(log_odds)))
    both[1] = 0.5 + 0.5 * np.tanh(0.5 * log_odds)
    both[0] = 1 - both[1]
    return both.T


def softmax(scores: Floats) -> Floats:
    """Probabilities, (rows, classes), from log-likelihoods held as (classes, rows)."""
    odds: Floats = np.exp(scores - scores.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds.T


def _aligned(columns: int) -> Floats:
    """A block whose vectors straddle no cache line, which would double the cost of each load."""
    size = columns * _BLOCK_ROWS * 4
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(np.float32).reshape(columns, -1)


@kernel
def _score(
    cells: Floats,
    is_by_row: bool,
    wanted: Ints,
    trees: Rows,
    splits: Rows,
    values: Floats,
    block: Floats,
    leaves: NDArray[np.int32],
    scores: Floats,
) -> None:
    for start in range(0, scores.shape[1], _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, scores.shape[1])
        for index in range(len(wanted)):
            missing = np.float32(-np.inf if wanted[index] & 1 else np.inf)
            if is_by_row:
                _fill(block[index], cells[start:stop, wanted[index] >> 1], missing)
            else:
                _fill(block[index], cells[wanted[index] >> 1][start:stop], missing)
        reached = leaves[: stop - start]
        for tree in trees:
            if tree.splits > _MOST_SPLITS or len(reached) < _FEWEST_ROWS:
                _walk(tree, splits, block, reached)
            else:
                _sweep(tree, splits, block, reached)
            for index in range(len(values)):
                _add(scores[tree.output + index][start:stop], values[index], reached)


@unchecked
def _fill(target: Floats, source: Floats, missing: np.float32) -> None:
    for row in range(len(source)):
        value = source[row]
        target[row] = min(value, _LARGEST) if value == value else missing


@unchecked
def _sweep(tree: Row, splits: Rows, block: Floats, reached: NDArray[np.int32]) -> None:
    for row in range(len(reached)):
        reached[row] = tree.first_leaf
    last = tree.first_split + tree.splits - 1
    # Three splits to a pass keep a row's leaf in a register. Testing one twice changes nothing.
    for at in range(tree.first_split, last + 1, 3):
        one = _unpack(splits[at], block)
        two = _unpack(splits[min(at + 1, last)], block)
        three = _unpack(splits[min(at + 2, last)], block)
        for row in range(len(reached)):
            reached[row] = _test(three, row, _test(two, row, _test(one, row, reached[row])))


@unchecked
def _unpack(split: Row, block: Floats) -> _Test:
    return block[split.column], split.threshold, split.first_leaf, split.right_leaf


@unchecked
def _test(test: _Test, row: int, leaf: int) -> int:
    column, threshold, first_leaf, right_leaf = test
    return right_leaf if (leaf == first_leaf) & (column[row] > threshold) else leaf


@unchecked
def _walk(tree: Row, splits: Rows, block: Floats, reached: NDArray[np.int32]) -> None:
    for row in range(len(reached)):
        at, leaf, end_leaf = tree.first_split, tree.first_leaf, tree.first_leaf + tree.splits + 1
        while end_leaf - leaf > 1:
            split = splits[at]
            if block[split.column, row] > split.threshold:
                # The left branch has one split fewer than it has leaves.
                at, leaf = at + split.right_leaf - leaf, split.right_leaf
            else:
                at, end_leaf = at + 1, split.right_leaf
        reached[row] = leaf


@unchecked
def _add(scores: Floats, values: Floats, reached: NDArray[np.int32]) -> None:
    for row in range(len(reached)):
        scores[row] += values[np.uint32(reached[row])]
