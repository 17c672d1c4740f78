"""The same recordings, replayed through `watch` into the console."""

import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

from pydantic import SecretStr

from cellsight.demo import CAPTURE, LOG
from cellsight.live.verbs import run_watch
from cellsight.server.running import serving
from cellsight.settings import Server, Settings

SPEED = 3
ASSIGNED = Path(__file__).with_name("assigned.csv")
"""It puts the UE that streams video on URLLC, so that there is a misuse to see."""


def replay(port: int | None, token: str, stop: Event, announce: Callable[[str, str], None]) -> None:
    """Serve until `stop`. `announce` gets the URL and the token. Nothing is left behind."""
    token = token or secrets.token_urlsafe(16)
    with TemporaryDirectory(prefix="cellsight-demo-") as folder:
        # Not from the environment, which may name a real SIEM or a real ban hook.
        settings = Settings.model_construct(
            sources=[str(CAPTURE), str(LOG)],
            data=Path(folder),
            assigned=ASSIGNED,
            speed=SPEED,
            exit_at_end=True,
            server=Server() if port is None else Server(port=port),
            token=SecretStr(token),
        )
        with serving(settings, stop) as url:
            announce(url, token)
            with ThreadPoolExecutor(1) as pool:
                watching = pool.submit(run_watch, settings, stop_watching := Event())
                watching.add_done_callback(lambda done: stop.set() if done.exception() else None)
                stop.wait()
                stop_watching.set()
            watching.result()
