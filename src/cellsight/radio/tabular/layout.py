"""What describes one format of radio table, and the kinds of column that several share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from cellsight.radio.records import DIRECTION, SLICE
from cellsight.tables import Column, kinds


@dataclass(frozen=True)
class Layout:
    columns: Sequence[Column]
    """Those that have the name of a field of the radio records become that field."""
    derived: Mapping[str, pl.Expr]
    """Fields that are worked out from the columns."""
    ragged: bool = False
    """Rows may be longer than the header."""


SHORT = kinds.whole(-(2**15), 2**15 - 1)
SIZE = kinds.whole(0, 2**31 - 1)

_QAM_BITS = {16: 4, 64: 6, 256: 8, 1024: 10}
MODULATION = kinds.one_of(
    {"BPSK": 1, "pi/2-BPSK": 1, "QPSK": 2}
    | {
        spelling.format(points): bits
        for spelling in ("{}QAM", "QAM{}", "{}Q")
        for points, bits in _QAM_BITS.items()
    }
    | {str(bits): bits for bits in range(11)},
    strict=False,
)
"""Bits per symbol, from that or from the scheme's name."""

_SLICES = {str(name): name for name in SLICE.categories} | {"URLL": "URLLC", "MTC": "mMTC"}
LABEL = Column("label", kinds.one_of(_SLICES, SLICE, strict=False), ("traffic_type", "slice"))


def direction_of(channel: pl.Expr) -> pl.Expr:
    directions = {"PDSCH": "DL", "PDCCH": "DL", "PUSCH": "UL", "PUCCH": "UL"}
    return channel.replace_strict(directions, default=None, return_dtype=DIRECTION)
