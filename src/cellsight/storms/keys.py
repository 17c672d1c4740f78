"""Names as 64-bit numbers that are the same in every process and release, unlike Polars' hashes."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Bytes, kernel

Keys = NDArray[np.uint64]

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def to_keys(names: pl.Series) -> Keys:
    """A null has the key of the empty name."""
    keys = np.empty(len(names), np.uint64)
    if len(names):
        text = np.frombuffer(names.str.join().item().encode(), np.uint8)
        lengths = names.str.len_bytes()
        lengths = lengths.fill_null(0) if lengths.has_nulls() else lengths
        _hash(text, lengths.to_numpy(writable=True), keys)
    return keys


@kernel
def _hash(text: Bytes, lengths: NDArray[np.uint32], keys: Keys) -> None:
    """FNV-1a, then stirred, because tables index by the low bits and samples by the high ones."""
    start = 0
    for row, length in enumerate(lengths):
        key = _FNV_BASIS
        for byte in text[start : start + length]:
            key = (key ^ np.uint64(byte)) * _FNV_PRIME
        key = (key ^ key >> _HALF) * _GOLDEN_RATIO
        keys[row] = key ^ key >> _HALF
        start += length
