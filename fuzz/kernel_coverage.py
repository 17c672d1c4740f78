"""Lets the fuzzer see into compiled kernels, which Atheris cannot instrument by itself."""

from collections.abc import Callable
from itertools import count

import atheris
import numpy as np
from llvmlite import ir
from numba.core.lowering import Lower

_MAX_BLOCKS = 1 << 15


def instrument_kernels() -> Callable[[], None]:
    """Each block that Numba compiles from now on marks a byte. Gives what reports the marks."""
    marks, numbers = np.zeros(_MAX_BLOCKS, np.uint8), count()
    counters = [atheris._reserve_counter() for _ in marks]
    begin_block = Lower.pre_block

    def begin_marked_block(self, block):
        begin_block(self, block)
        if self.fndesc.modname.startswith("cellsight."):
            address = ir.IntType(64)(marks[next(numbers) :].ctypes.data)
            self.builder.store(ir.IntType(8)(1), address.inttoptr(ir.IntType(8).as_pointer()))

    def report() -> None:
        for number in np.flatnonzero(marks).tolist():
            atheris._trace_branch(counters[number])
        marks[:] = 0

    Lower.pre_block = begin_marked_block
    return report
