"""Shares kernels, which release the interpreter's lock, among the processor's cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_Part = TypeVar("_Part")

_FEWEST_ROWS = 10_000
"""Fewer are done before threads have started."""


def for_each(work: Callable[[_Part], None], parts: Sequence[_Part], rows: int) -> None:
    """Do `work` on each part of a job of `rows` rows, on as many threads as Polars uses."""
    if rows < _FEWEST_ROWS:
        for part in parts:
            work(part)
    else:
        with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
            list(threads.map(work, parts))
