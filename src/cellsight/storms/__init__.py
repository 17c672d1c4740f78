"""Who is flooding the core with signalling, and whether it is an attack, a fault or a crowd.

>>> incidents = detect("core.pcap")  # doctest: +SKIP
>>> incidents["summary"]  # doctest: +SKIP
"""

from cellsight.storms.paper.classifiers import Recipe
from cellsight.storms.verbs import (
    detect,
    evaluate,
    features,
    find_incidents,
    iter_features,
    iter_incidents,
    iter_records,
    iter_simulation,
    records,
    simulate,
    study,
    train,
)

__all__ = [
    "Recipe",
    "detect",
    "evaluate",
    "features",
    "find_incidents",
    "iter_features",
    "iter_incidents",
    "iter_records",
    "iter_simulation",
    "records",
    "simulate",
    "study",
    "train",
]
