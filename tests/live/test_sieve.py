import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight.live.sieve import Sieve

HOUR = 3_600_000_000


def sifted(batches):
    wild = []
    sieve = Sieve(np.concatenate, lambda it, chosen: it[chosen], lambda it: it, wild.extend)
    stretches = [part for batch in batches if len(batch) for part in sieve.sift(batch)]
    return [part.tolist() for part in stretches + sieve.release(has_ended=True)], wild


@pytest.mark.parametrize(
    ("hours", "stretches", "wild"),
    [
        ([5, 5, 900, 5, 5], [[5, 5, 5, 5]], [900]),
        ([5, 5, 900, 900, 5], [[5, 5, 5]], [900, 900]),
        ([5, 5, 0, 5, 5], [[5, 5, 5, 5]], [0]),
        ([5, 6, 8, 20, 21, 22], [[5, 6, 8, 20], [21, 22]], []),
        ([5, 5, 1, 1, 1], [[5, 5], [1, 1, 1]], []),
    ],
    ids=["future", "two together", "past", "sparse", "another recording"],
)
def test_a_jump_in_time_needs_witnesses(hours, stretches, wild):
    found = sifted([np.array(hours) * HOUR])
    assert found == ([[h * HOUR for h in part] for part in stretches], [h * HOUR for h in wild])


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30), st.lists(st.integers(0, 30)))
def test_batch_cuts_change_nothing(hours, cuts):
    times = np.array(hours) * HOUR
    whole, cut = sifted([times]), sifted(np.split(times, sorted(cuts)))
    assert (sum(whole[0], []), whole[1]) == (sum(cut[0], []), cut[1])  # noqa: RUF017
