"""Work that waits on others, on a thread of its own, so that it can never hold up detection."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from threading import Event, Lock, Thread

_LOOK_S = 0.25
"""For what nobody announces: a ban's end, or an operator's change from another process."""
_TURN_S = 1
"""After this, a turn ends at its next chance, to save its place and look at the news."""


class Errand(ABC):
    def __init__(self, label: str, is_leading: Callable[[], bool]) -> None:
        self.label, self.is_leading = label, is_leading
        self.failures = self.waiting = 0
        self.error: Exception | None = None
        self.progressed_at = self._began_at = 0.0
        self._stirred, self._turn = Event(), Lock()
        self._is_ending = self._is_abandoned = False
        self._thread = Thread(target=self._run, name=label, daemon=True)

    @abstractmethod
    def take_turn(self) -> bool:
        """Do some of the work, and set `waiting`. Gives whether any got done."""

    def hurry(self) -> None:  # noqa: B027
        """The process is about to end: what waits to be tried again is tried now."""

    def close(self) -> None:  # noqa: B027
        """Called on the errand's thread, after its last turn."""

    def may_go_on(self) -> bool:
        is_in_time = time.monotonic() - self._began_at < _TURN_S
        return is_in_time and self.is_leading() and not self._is_abandoned

    def start(self) -> None:
        self._thread.start()

    def stir(self) -> None:
        self._stirred.set()

    def await_turn(self) -> None:
        with self._turn:
            pass

    def wind_up(self) -> None:
        """It ends once nothing waits."""
        self.hurry()
        self._is_ending, self.progressed_at = True, time.monotonic()
        self.stir()

    def join(self, give_up_at: Callable[[], float]) -> None:
        while self._thread.is_alive() and time.monotonic() < give_up_at():
            self._thread.join(0.05)
        self._is_abandoned = True
        self.stir()
        self._thread.join(_TURN_S)

    def _run(self) -> None:
        try:
            while not self._is_abandoned:
                self._stirred.clear()
                is_last, self._began_at = self._is_ending, time.monotonic()
                with self._turn:
                    has_progressed = self.take_turn()
                if has_progressed:
                    self.progressed_at = time.monotonic()
                elif is_last and not (self.waiting and self.is_leading()):
                    break
                else:
                    self._stirred.wait(_LOOK_S)
        except Exception as error:  # noqa: BLE001 - the main thread raises it
            self.error = error
        finally:
            self.close()
