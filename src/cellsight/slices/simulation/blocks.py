"""Transport block sizes, by TS 38.214, 5.1.3."""

import numpy as np

from cellsight.kernels import Ints

# Bits per symbol, and the code rate times 1024, for each MCS index.
_QAM64 = {
    2: (120, 157, 193, 251, 308, 379, 449, 526, 602, 679),
    4: (340, 378, 434, 490, 553, 616, 658),
    6: (438, 466, 517, 567, 616, 666, 719, 772, 822, 873, 910, 948),
}
_QAM256 = {
    2: (120, 193, 308, 449, 602),
    4: (378, 434, 490, 553, 616, 658),
    6: (466, 517, 567, 616, 666, 719, 772, 822, 873),
    8: (682.5, 711, 754, 797, 841, 885, 916.5, 948),
}
MCS_TABLES = {
    qam: np.array([(bits, rate / 1024) for bits, rates in table.items() for rate in rates])
    for qam, table in ((64, _QAM64), (256, _QAM256))
}
"""Tables 5.1.3.1-1 and -2, by their highest modulation: bits per symbol and code rate."""

_SMALL_BITS = np.array(
    [
        *range(24, 192, 8),
        *range(192, 384, 16),
        *range(384, 576, 24),
        *range(576, 768, 32),
        *(768, 808, 848, 888, 928, 984, 1032, 1064, 1128, 1160, 1192, 1224, 1256, 1288, 1320),
        *(1352, 1416, 1480, 1544, 1608, 1672, 1736, 1800, 1864, 1928, 2024, 2088, 2152, 2216),
        *(2280, 2408, 2472, 2536, 2600, 2664, 2728, 2792, 2856, 2976, 3104, 3240, 3368, 3496),
        *(3624, 3752, 3824),
    ]
)
"""Table 5.1.3.2-1."""


def block_bytes(qam: int, max_prbs: int, elements_per_prb: int, layers: int) -> Ints:
    """The size for each MCS index (row) and number of resource blocks (column, from 0)."""
    bits, rate = MCS_TABLES[qam].T[:, :, None]
    elements = min(156, elements_per_prb) * np.arange(1, max_prbs + 1)
    information = elements * rate * bits * layers

    step = 2 ** np.maximum(3, np.floor(np.log2(information)) - 6)
    quantised = np.clip(step * np.floor(information / step), 24, _SMALL_BITS[-1])
    small = _SMALL_BITS[np.searchsorted(_SMALL_BITS, quantised)]

    without_crc = np.maximum(information - 24, 1)
    step = 2 ** (np.floor(np.log2(without_crc)) - 5)
    with_crc = np.maximum(3840, step * np.floor(without_crc / step + 0.5)) + 24
    code_blocks = np.where(
        rate <= 0.25,
        np.ceil(with_crc / 3816),
        np.where(with_crc - 24 > 8424, np.ceil(with_crc / 8424), 1),
    )
    large = 8 * code_blocks * np.ceil(with_crc / (8 * code_blocks)) - 24

    sizes = np.where(information <= _SMALL_BITS[-1], small, large).astype(np.int64) // 8
    return np.pad(sizes, ((0, 0), (1, 0)))
