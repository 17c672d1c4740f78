"""What kind of traffic each UE really sends: URLLC, eMBB or mMTC.

>>> verdicts = classify("gnb.log")  # doctest: +SKIP
>>> summarise(verdicts)  # doctest: +SKIP
"""

from cellsight.slices.simulation import iter_simulation, simulate
from cellsight.slices.summary import Summary, summarise
from cellsight.slices.verbs import (
    classify,
    compare,
    evaluate,
    features,
    iter_features,
    iter_records,
    iter_verdicts,
    records,
    study,
    train,
)

__all__ = [
    "Summary",
    "classify",
    "compare",
    "evaluate",
    "features",
    "iter_features",
    "iter_records",
    "iter_simulation",
    "iter_verdicts",
    "records",
    "simulate",
    "study",
    "summarise",
    "train",
]
