import re

import numpy as np
import pytest
from xopen import xopen

from cellsight.slices.simulation.blocks import MCS_TABLES, block_bytes


@pytest.mark.parametrize(
    ("qam", "mcs", "prbs", "elements", "layers", "bits"),
    [
        (64, 0, 1, 132, 1, 24),  # 30.9 information bits, rounded down to a multiple of 8
        (64, 9, 10, 120, 1, 1608),  # 1,591.4, quantised to 1,584, then looked up
        (64, 0, 273, 156, 1, 9984),  # a rate under 1/4: three code blocks
        (256, 27, 273, 168, 4, 1_277_992),  # the largest block in 100 MHz
    ],
)
def test_worked_examples(qam, mcs, prbs, elements, layers, bits):
    assert block_bytes(qam, 273, elements, layers)[mcs, prbs] * 8 == bits


def test_sizes_grow_with_the_allocation():
    assert [len(table) for table in MCS_TABLES.values()] == [29, 28]
    assert (np.diff(block_bytes(256, 273, 132, 2)) >= 0).all()


def test_sizes_equal_those_that_srsue_logs(shared):
    with xopen(next((shared / "ran-lab/t5-ping-download-a").glob("ue-0x4602*"))) as log:
        grants = re.findall(
            r"PDSCH: .* prb=\((\d+),(\d+)\) symb=\(1,13\).* tbs=(\d+) R=([\d.]+)", log.read()
        )
    assert len(set(grants)) > 30
    sizes = block_bytes(64, 52, 13 * 12 - 3 * 12, 1)  # three symbols hold reference signals
    for first, last, size, _ in set(grants):
        assert int(size) in sizes[:, int(last) - int(first) + 1]
