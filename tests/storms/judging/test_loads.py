import numpy as np
import pytest

from cellsight.storms.judging.loads import MAX_KEYS, MAX_VALUES, Distinct, Load


@pytest.mark.parametrize("count", [0, 500, MAX_KEYS - 1, 400_000])
def test_identities_are_counted_exactly_and_then_estimated(count):
    keys = np.random.default_rng(count).integers(0, 2**64, count, np.uint64)
    distinct = Distinct()
    for part in np.array_split(np.concatenate([keys, keys[::2]]), 7):
        distinct.add(part)
    is_exact = count < MAX_KEYS
    assert len(distinct) == pytest.approx(count, rel=0 if is_exact else 0.02)
    assert distinct.counted("subscriber").startswith("about") != is_exact


def test_a_share_is_right_even_between_samples():
    keys = np.random.default_rng(0).integers(0, 2**64, 600_000, np.uint64)
    crowd, others = Distinct(), Distinct()
    crowd.add(keys[:100_000])
    others.add(keys[70_000:])
    assert crowd.share_in(others) == pytest.approx(0.3, abs=0.02)


def test_ever_new_values_are_not_kept():
    load = Load()
    load.count("dnn", [("internet", 5), *((f"made-up-{n}", 1) for n in range(2 * MAX_VALUES))])
    load.count("dnn", [("internet", 5)])
    assert len(load.tallies["dnn"]) == MAX_VALUES
    assert next(iter(load.commonest("dnn").items())) == ("internet", 10)
