"""Suricata's EVE, as its `alert` event. What it has no field for goes in the rule's metadata."""

from typing import Any
from zlib import crc32

from cellsight.outputs.alerts.message import FLOODING, Message

_LOCAL_RULES = range(1_000_000, 2_000_000)
"""The signature ids that the rule publishers leave to each site."""
_PRIORITIES = {"critical": 1, "high": 1, "medium": 2}
_LOWEST = 3


def to_eve(alert: Message) -> dict[str, Any]:
    metadata = {
        "incident": alert.id,
        "event": alert.event,
        "revision": alert.revision,
        "subscriber": alert.subscriber,
        "summary": alert.summary,
        "storm": alert.storm,
        "mitre_technique_id": FLOODING if alert.is_attack else None,
    }
    addresses = zip(("src_ip", "dest_ip"), alert.ends, strict=True)
    return {
        "timestamp": alert.time.isoformat(timespec="microseconds").replace("+00:00", "+0000"),
        "event_type": "alert",
        **{name: str(address) for name, address in addresses if address},
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _LOCAL_RULES[crc32(alert.behaviour.encode()) % len(_LOCAL_RULES)],
            "rev": 1,
            "signature": f"CELLSIGHT {alert.behaviour}",
            "category": "Attempted Denial of Service" if alert.is_attack else "Misc activity",
            "severity": _PRIORITIES.get(alert.severity, _LOWEST),
            "metadata": {name: [str(it)] for name, it in metadata.items() if it is not None},
        },
    }
