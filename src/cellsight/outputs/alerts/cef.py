"""ArcSight's Common Event Format, version 0."""

from cellsight.outputs.alerts.message import FLOODING, VERSION, Message, milliseconds

_SEVERITIES = {"low": 3, "medium": 5, "high": 8, "critical": 10}
_MAX_CHARACTERS = 1023
"""Of `msg` and `suser`. The custom strings may be longer, and have no need to be."""

# Unicode's line ends too: some receivers split on them.
_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029], " ")
_IN_HEADER = _CONTROLS | str.maketrans({"\\": r"\\", "|": r"\|"})
_IN_VALUE = _CONTROLS | str.maketrans({"\\": r"\\", "=": r"\=", "\n": r"\n", "\r": r"\r"})


def to_cef(alert: Message) -> str:
    header = (
        *("CEF:0", "cellsight", "cellsight", VERSION),
        *(alert.behaviour.replace(" ", "-"), alert.behaviour),
        str(_SEVERITIES.get(alert.severity, "Unknown")),
    )
    values: dict[str, object] = {
        "rt": milliseconds(alert.time),
        "start": milliseconds(alert.first_seen),
        "end": milliseconds(alert.last_seen),
        "externalId": alert.id,
        "cat": alert.kind,
        "suser": alert.subscriber,
    }
    custom: dict[str, tuple[str, object]] = {
        "cs1": ("event", alert.event),
        "cs2": ("storm", alert.storm),
        "cs3": ("technique", FLOODING if alert.is_attack else None),
        "cn1": ("revision", alert.revision),
        "cfp1": ("score", alert.score),
    }
    # In version 0, `src` and `dst` hold IPv4 only.
    keys = ("src", "c6a2", "Source IPv6 Address"), ("dst", "c6a3", "Destination IPv6 Address")
    for (ipv4, ipv6, label), address in zip(keys, alert.ends, strict=True):
        if address and address.version == 6:
            custom[ipv6] = label, address
        else:
            values[ipv4] = address
    for key, (label, value) in custom.items():
        if value is not None:
            values |= {key: value, f"{key}Label": label}
    extension = " ".join(
        f"{key}={str(value)[:_MAX_CHARACTERS].translate(_IN_VALUE)}"
        for key, value in (values | {"msg": alert.summary}).items()
        if value is not None
    )
    return "|".join([*(field.translate(_IN_HEADER) for field in header), extension])
