"""A passive monitor for 5G standalone networks.

>>> import cellsight
>>> incidents = cellsight.storms.detect("core.pcap")  # doctest: +SKIP
>>> verdicts = cellsight.slices.classify("gnb.log")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cellsight.errors import InputError

if TYPE_CHECKING:
    from cellsight import slices, storms
    from cellsight.inspection import inspect
    from cellsight.live.misuse import find_misuse
    from cellsight.outputs.dispatch import send_alerts
    from cellsight.outputs.storm_report import report

__all__ = ["InputError", "find_misuse", "inspect", "report", "send_alerts", "slices", "storms"]

_HOMES = {
    "find_misuse": "live.misuse",
    "inspect": "inspection",
    "report": "outputs.storm_report",
    "send_alerts": "outputs.dispatch",
}


def __getattr__(name: str) -> object:
    # Numba and Polars take most of a second to import, which `--help` should not pay.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
