"""The loops that take rows down trees.

They follow QuickScorer (Lucchese et al., SIGIR 2015) in testing every split of a tree instead of
walking it. Each row starts at the leftmost leaf, and a split moves the rows that stand on its own
leftmost leaf and fail its test on to the leftmost leaf of its right branch. Over a block of rows
held by column that is one vector loop with no branch. Large trees are walked.

Trees share most of their thresholds. So each value is first ranked on a *ladder* of its column's
thresholds, and the sweep then works on bytes, four times as many to a vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellsight.kernels import Bytes, Ints, Row, Rows, kernel, unchecked

Floats = NDArray[np.floating[Any]]

BLOCK_ROWS = 512
"""One block of every feature stays in the first or second cache."""
MOST_SPLITS = MOST_RUNGS = 255
"""A byte counts no further. A larger tree is walked, and a column takes several ladders."""
LARGEST = np.finfo(np.float32).max

TREE = np.dtype([(name, "i8") for name in ("first_split", "splits", "first_leaf", "output")])
LADDER = np.dtype([(name, "i8") for name in ("column", "first_rung", "rungs")])
SPLIT = np.dtype(
    [
        *(("column", "u4"), ("threshold", "f4"), ("ladder", "u4"), ("rung", "u4")),
        *(("first_leaf", "i4"), ("right_leaf", "i4")),  # counted within the tree
    ]
)

_FEWEST_ROWS = 16
"""With fewer to fill the vectors, walking is quicker."""
_CACHE_LINE = 64

_Test = tuple[Bytes, np.uint8, np.uint8, np.uint8]


class Plan(NamedTuple):
    columns: Ints
    """For each column of a block: twice its feature, plus 1 if missing values go left."""
    ladders: Rows
    rungs: Floats
    splits: Rows
    trees: Rows


def sum_leaves(plan: Plan, rows: Floats, values: Floats, outputs: int) -> Floats:
    """(outputs, rows). `values` holds, for each leaf of all trees, what it adds to a few."""
    is_by_row = rows.strides[0] > rows.strides[1]
    cells = np.require(rows if is_by_row else rows.T, np.float32, ["C", "W"])
    scores = np.zeros((outputs, len(rows)))
    block, ranks = _aligned(len(plan.columns) + 1, "f4"), _aligned(len(plan.ladders) + 1, "u1")
    _score(cells, is_by_row, *plan, values, block, ranks, block[-1].view(np.int32), scores)
    return scores


def _aligned(columns: int, kind: str) -> NDArray[Any]:
    """A block whose vectors straddle no cache line, which would double the cost of each load."""
    size = columns * BLOCK_ROWS * np.dtype(kind).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(kind).reshape(columns, -1)


@kernel
def _score(
    cells: Floats,
    is_by_row: bool,
    wanted: Ints,
    ladders: Rows,
    rungs: Floats,
    splits: Rows,
    trees: Rows,
    values: Floats,
    block: Floats,
    ranks: Bytes,
    walked: NDArray[np.int32],
    scores: Floats,
) -> None:
    for start in range(0, scores.shape[1], BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, scores.shape[1])
        for index in range(len(wanted)):
            missing = np.float32(-np.inf if wanted[index] & 1 else np.inf)
            if is_by_row:
                _fill(block[index], cells[start:stop, wanted[index] >> 1], missing)
            else:
                _fill(block[index], cells[wanted[index] >> 1][start:stop], missing)
        # Whole vectors are swept, whatever the rows past the last one hold.
        width = -((start - stop) // _CACHE_LINE) * _CACHE_LINE
        width = width if stop - start >= _FEWEST_ROWS else 0
        for index in range(len(ladders) if width else 0):
            own = rungs[ladders[index].first_rung :][: ladders[index].rungs]
            _rank(block[ladders[index].column], own, ranks[index][:width])
        for tree in trees:
            is_swept = width and tree.splits <= MOST_SPLITS
            if is_swept:
                _sweep(tree, splits, ranks, ranks[-1][:width])
            else:
                _walk(tree, splits, block, walked[: stop - start])
            for index in range(len(values)):
                sums = scores[tree.output + index][start:stop]
                if is_swept:
                    _add(sums, values[index][tree.first_leaf :], ranks[-1])
                else:
                    _add(sums, values[index][tree.first_leaf :], walked)


@unchecked
def _fill(target: Floats, source: Floats, missing: np.float32) -> None:
    for row in range(len(source)):
        value = source[row]
        target[row] = min(value, LARGEST) if value == value else missing


@unchecked
def _rank(column: Floats, rungs: Floats, ranks: Bytes) -> None:
    """How many rungs each value is above."""
    for row in range(len(ranks)):
        ranks[row] = 0
    for at in range(0, len(rungs), 4):
        one, two = _rung(rungs, at), _rung(rungs, at + 1)
        three, four = _rung(rungs, at + 2), _rung(rungs, at + 3)
        for row in range(len(ranks)):
            value = column[row]
            ranks[row] += (value > one) + (value > two) + (value > three) + (value > four)


@unchecked
def _rung(rungs: Floats, at: int) -> Any:
    return rungs[at] if at < len(rungs) else np.float32(np.inf)


@unchecked
def _sweep(tree: Row, splits: Rows, ranks: Bytes, reached: Bytes) -> None:
    for row in range(len(reached)):
        reached[row] = 0
    last = tree.first_split + tree.splits - 1
    # Three splits to a pass keep a row's leaf in a register. Testing one twice changes nothing.
    for at in range(tree.first_split, last + 1, 3):
        one = _unpack(splits[at], ranks)
        two = _unpack(splits[min(at + 1, last)], ranks)
        three = _unpack(splits[min(at + 2, last)], ranks)
        for row in range(len(reached)):
            reached[row] = _test(three, row, _test(two, row, _test(one, row, reached[row])))


@unchecked
def _unpack(split: Row, ranks: Bytes) -> _Test:
    leaves = np.uint8(split.first_leaf), np.uint8(split.right_leaf)
    return ranks[split.ladder], np.uint8(split.rung), leaves[0], leaves[1]


@unchecked
def _test(test: _Test, row: int, leaf: np.uint8) -> np.uint8:
    ranks, rung, first_leaf, right_leaf = test
    return right_leaf if (leaf == first_leaf) & (ranks[row] > rung) else leaf


@unchecked
def _walk(tree: Row, splits: Rows, block: Floats, reached: NDArray[np.int32]) -> None:
    for row in range(len(reached)):
        at, leaf, end_leaf = tree.first_split, 0, tree.splits + 1
        while end_leaf - leaf > 1:
            split = splits[at]
            if block[split.column, row] > split.threshold:
                # The left branch has one split fewer than it has leaves.
                at, leaf = at + split.right_leaf - leaf, split.right_leaf
            else:
                at, end_leaf = at + 1, split.right_leaf
        reached[row] = leaf


@unchecked
def _add(scores: Floats, values: Floats, reached: NDArray[np.integer[Any]]) -> None:
    for row in range(len(scores)):
        scores[row] += values[np.uint32(reached[row])]
