"""Slice misuse: UEs whose traffic is heavier than the slice that they were given is meant for.

>>> cellsight.find_misuse("gnb.log", assigned="assigned.csv")  # doctest: +SKIP
"""

from cellsight.live.misuse.verbs import FileRun, find_misuse

__all__ = ["FileRun", "find_misuse"]
