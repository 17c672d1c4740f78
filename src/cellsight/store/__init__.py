"""A data folder: what `watch` has found, and what it needs to carry on after a crash.

>>> store = Store("data")  # doctest: +SKIP
>>> store.incidents.table()  # doctest: +SKIP
"""

from cellsight.store.folder import Store

__all__ = ["Store"]
