"""Ctrl-C and SIGTERM. Importing Polars takes SIGINT over, to abort the query that is running."""

import signal
from importlib import import_module
from threading import Event


def let_ctrl_c_end_waits() -> None:
    """Under Polars' handler, a read from a silent pipe would resume after the signal."""
    import_module("polars")
    signal.siginterrupt(signal.SIGINT, True)


def stop_on_signals() -> Event:
    """The first SIGTERM or Ctrl-C drains. A second one ends the process at once."""
    import_module("polars")  # first, so that our handler replaces its own
    stop = Event()

    def drain(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, drain)
    return stop
