import numpy as np
import polars as pl

from cellsight.storms.keys import to_keys
from cellsight.storms.slots import NO_SLOT, Slots


def keys(numbers):
    return to_keys(pl.Series(numbers).cast(pl.String))


def test_keys_follow_their_definition_so_snapshots_outlive_upgrades():
    def reference(name):
        key = 0xCBF29CE484222325
        for byte in name.encode():
            key = (key ^ byte) * 0x100000001B3 % 2**64
        key = (key ^ key >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return key ^ key >> 32

    names = ["001010000020424", None, "tmsi-1", "", "réseau", None]
    assert to_keys(pl.Series(names)).tolist() == [reference(name or "") for name in names]


def test_live_keys_keep_their_rows_while_stale_ones_are_recycled():
    slots = Slots(np.zeros(0, np.int64), lifetime_us=5)
    for turn in range(200):
        batch = keys([*range(50), *range(1000 * (turn + 1), 1000 * (turn + 1) + 300)])
        found = slots.find(batch, np.full(len(batch), turn))
        assert slots.rows[found].tolist() == [turn] * 50 + [0] * 300
        slots.rows[found] += 1
    assert len(slots.rows) < 3000


def test_only_wanted_keys_get_a_row():
    found = Slots(np.zeros(0, np.int64), 5).find(
        keys([1, 1, 1, 2]), np.zeros(4, np.int64), np.array([False, True, False, False])
    )
    assert found[0] == found[3] == NO_SLOT != found[1] == found[2]


def test_past_the_limit_the_longest_silent_are_forgotten_with_one_warning(caplog):
    slots = Slots(np.zeros(0, np.int64), lifetime_us=10**9, limit=1000)
    for turn in range(50):
        found = slots.find(keys([0, *range(100 * turn + 1, 100 * turn + 100)]), np.full(100, turn))
        slots.rows[found] += 1
    assert (len(slots.rows), slots.rows[found[0]]) == (1000, 50)
    assert caplog.text.count("more than 1,000 identities") == 1
