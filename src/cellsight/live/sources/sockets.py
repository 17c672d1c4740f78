"""Base stations that report over WebSocket: srsRAN's metrics and Amarisoft's `log_get`."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import polars as pl
from websockets.exceptions import ConnectionClosedOK, InvalidURI, WebSocketException
from websockets.sync.client import ClientConnection, connect

from cellsight.errors import InputError
from cellsight.radio.log_get import MAX_REPLY_CHARACTERS
from cellsight.radio.records import KPI_FIELDS, conform

_RETRY_S = 2
_LOG_GET = {
    "message": "log_get",
    "min": 1,
    "max": 4096,  # the server's limit
    "timeout": 1,
    "layers": {"PHY": "debug", "MAC": "debug"},
}

_log = logging.getLogger(__name__)

Talk = Callable[[ClientConnection], Iterator[bytes]]


def messages(url: str, talk: Talk, stop: Event, *, once: bool) -> Iterator[bytes]:
    """What the server sends. Unless `once`, a connection that fails or ends is made again."""
    was_connected = True
    while not stop.is_set():
        try:
            # Amarisoft refuses a client that names no origin.
            origin: Any = f"http://{urlsplit(url).hostname}"
            with connect(url, origin=origin, max_size=MAX_REPLY_CHARACTERS, proxy=None) as server:
                was_connected = True
                with suppress(ConnectionClosedOK):
                    yield from talk(server)
        except (InvalidURI, ValueError) as error:
            raise InputError(url, f"is not a WebSocket address: {error}") from None
        except (OSError, WebSocketException) as error:
            if once:
                raise InputError(url, f"cannot be read: {error}") from None
            if was_connected:
                _log.warning("%s: %s; trying again every %s s", url, error, _RETRY_S)
            was_connected = False
        if once or stop.wait(_RETRY_S):
            return


def subscribe_to_metrics(server: ClientConnection) -> Iterator[bytes]:
    server.send(json.dumps({"cmd": "metrics_subscribe"}))
    while True:
        yield server.recv(decode=False)


def ask_for_logs(server: ClientConnection) -> Iterator[bytes]:
    """The server remembers, for each connection, which entries it has sent."""
    while True:
        message = server.recv(decode=False)
        kind, error = _kind_and_error(message)
        if error or kind == "authenticate":
            raise InputError(
                "Amarisoft", error or "asks for a password, which cellsight cannot give"
            )
        if kind in ("ready", "log_get"):
            server.send(json.dumps(_LOG_GET))
        if kind in ("log_get", None):
            yield message + b"\n"


def _kind_and_error(message: bytes) -> tuple[str | None, str | None]:
    with suppress(ValueError, AttributeError, RecursionError):
        reply = json.loads(message)
        return reply.get("message"), reply.get("error")
    return None, None


def read_metrics(message: bytes, losses: Counter[str]) -> pl.DataFrame:
    """A KPI row for each UE of one srsRAN report. Reports on other layers have none."""
    try:
        report = json.loads(message)
        ues = [ue for cell in report.get("cells", ()) for ue in cell.get("ue_list", ())]
        if ues:
            rows = pl.DataFrame([_kpis(ue, report["timestamp"]) for ue in ues])
            time = pl.col("time").str.to_datetime(time_zone="UTC")
            return conform(rows.with_columns(time), KPI_FIELDS)
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        pl.exceptions.PolarsError,
    ):
        losses["reports that are not srsRAN's metrics"] += 1
    return pl.DataFrame()


def _kpis(ue: dict[str, Any], time: str) -> dict[str, Any]:
    # The manual gives rates in kbit/s, but the code sends bit/s.
    return {
        "time": time,
        "ue": f"0x{ue['rnti']:04x}",
        "cell": ue.get("pci"),
        "channel": "KPI",
        "dl_mbps": ue["dl_brate"] / 1e6,
        "ul_mbps": ue["ul_brate"] / 1e6,
        "dl_packets": ue["dl_nof_ok"] + ue["dl_nof_nok"],
        "ul_packets": ue["ul_nof_ok"] + ue["ul_nof_nok"],
        "dl_buffer": ue.get("dl_bs"),
        "ul_buffer": ue.get("bsr"),
    }
