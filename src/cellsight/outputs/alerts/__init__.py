"""Alerts in the formats that security tools read. See docs/alerts.md.

Each is one line, made from the alert alone and with no clock, so a repeat is the same bytes.
"""

import json
from collections.abc import Callable, Iterable

from cellsight.outputs.alerts.cef import to_cef
from cellsight.outputs.alerts.eve import to_eve
from cellsight.outputs.alerts.message import Message, as_alerts
from cellsight.outputs.alerts.ocsf import to_ocsf

FORMATS: dict[str, Callable[[Message], str]] = {
    "json": lambda message: message.line,
    "ocsf": lambda message: json.dumps(to_ocsf(message), separators=(",", ":")),
    "eve": lambda message: json.dumps(to_eve(message), separators=(",", ":")),
    "cef": to_cef,
}


def to_lines(alerts: Iterable[str], format: str) -> bytes:
    """Stored alerts' lines of JSON, as the text of a file in one of `FORMATS`."""
    lines = alerts if format == "json" else map(FORMATS[format], map(Message.parse, alerts))
    return "".join(f"{line}\n" for line in lines).encode()


__all__ = ["FORMATS", "Message", "as_alerts", "to_lines"]
