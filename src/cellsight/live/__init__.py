"""Both jobs on sources that never end, in one process or across machines.

>>> watch("core.pcap", "gnb.log", data="data", exit_at_end=True)  # doctest: +SKIP
"""

from cellsight.live.verbs import collect, watch

__all__ = ["collect", "watch"]
