import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.learning.splits import by_group


@given(st.lists(st.sampled_from("abcdefgh")), st.integers(2, 10), st.integers(0, 9))
def test_each_row_is_tested_once_and_no_group_is_on_both_sides(more, folds, seed):
    groups = np.array(["a", "b", *more])
    splits = list(by_group(groups, folds, seed))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(groups)))
    for train, test in splits:
        assert 0 < len(train) == len(groups) - len(test)
        assert not set(groups[train]) & set(groups[test])


def test_a_rare_class_is_spread_over_the_folds():
    groups = np.arange(100).repeat(3)
    labels = groups < 5
    assert [labels[test].sum() for _, test in by_group(groups, 5, labels=labels)] == [3] * 5


def test_one_group_cannot_be_held_out():
    with pytest.raises(ValueError, match="two groups"):
        next(by_group(["a", "a"], 5))
