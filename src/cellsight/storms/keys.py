"""Names as 64-bit numbers that are the same in every process and release, unlike Polars' hashes."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.kernels import Bytes, Ints, kernel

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


def number_keys(keys: Keys) -> tuple[Ints, Ints]:
    """Each key's number, counting in order of appearance, and where each number first appears.

    >>> number_keys(np.array([7, 3, 7, 9], np.uint64))
    (array([0, 1, 0, 2]), array([0, 1, 3]))
    """
    numbers, firsts = np.empty((2, len(keys)), np.int64)
    bits = len(keys).bit_length() + 1
    count = _number(keys, np.zeros(1 << bits, np.int32), np.uint64(64 - bits), numbers, firsts)
    return numbers, firsts[:count]


@kernel
def _number(
    keys: Keys, index: NDArray[np.int32], shift: np.uint64, numbers: Ints, firsts: Ints
) -> int:
    """The index holds numbers plus one, and 0 for none."""
    count = 0
    for row, key in enumerate(keys):
        at = np.int64(key * _GOLDEN_RATIO >> shift)
        while index[at] and keys[firsts[index[at] - 1]] != key:
            at = (at + 1) & (len(index) - 1)
        if not index[at]:
            firsts[count] = row
            index[at] = count = count + 1
        numbers[row] = index[at] - 1
    return count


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
