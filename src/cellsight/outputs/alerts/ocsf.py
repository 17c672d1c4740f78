"""The Open Cybersecurity Schema Framework's Detection Finding."""

from typing import Any

from cellsight.outputs.alerts.message import FLOODING, VERSION, Message, milliseconds

OCSF_VERSION = "1.5.0"

_CLASS_UID = 2004
_ACTIVITIES = {"opened": (1, "Create"), "updated": (2, "Update"), "closed": (3, "Close")}
_SEVERITIES = {"low": 2, "medium": 3, "high": 4, "critical": 5}
_ATTACK = {
    "tactic": {"uid": "TA0040", "name": "Impact"},
    "technique": {"uid": "FGT1498", "name": "Network Denial of Service"},
    "sub_technique": {
        "uid": FLOODING,
        "name": "Flooding Core Network Component",
        "src_url": f"https://fight.mitre.org/techniques/{FLOODING}",
    },
}


def to_ocsf(alert: Message) -> dict[str, Any]:
    (activity_id, activity), is_new = _ACTIVITIES[alert.event], alert.event == "opened"
    source, destination = alert.ends
    first_seen, last_seen = milliseconds(alert.first_seen), milliseconds(alert.last_seen)
    evidence = _known(
        data=alert.evidence,
        user=alert.subscriber and {"uid": alert.subscriber},
        src_endpoint=source and {"ip": str(source)},
        dst_endpoint=destination and {"ip": str(destination)},
    )
    return _known(
        category_uid=2,
        category_name="Findings",
        class_uid=_CLASS_UID,
        class_name="Detection Finding",
        activity_id=activity_id,
        activity_name=activity,
        type_uid=_CLASS_UID * 100 + activity_id,
        type_name=f"Detection Finding: {activity}",
        time=milliseconds(alert.time),
        start_time=first_seen,
        end_time=last_seen,
        severity_id=_SEVERITIES.get(alert.severity, 99),
        severity=alert.severity.title(),
        # Any later status is the analyst's: "Resolved" means reviewed and put right.
        **({"status_id": 1, "status": "New"} if is_new else {}),
        is_alert=is_new,
        confidence_score=None if alert.score is None else round(alert.score * 100),
        message=alert.sentence,
        metadata=_known(
            version=OCSF_VERSION,
            product={"name": "cellsight", "vendor_name": "cellsight", "version": VERSION},
            uid=alert.key,
            correlation_uid=alert.storm,
        ),
        finding_info=_known(
            uid=alert.id,
            title=alert.behaviour,
            desc=alert.summary,
            types=[alert.kind],
            created_time=milliseconds(alert.detected_at),
            first_seen_time=first_seen,
            last_seen_time=last_seen,
            attacks=[_ATTACK] if alert.is_attack else None,
        ),
        evidences=[evidence],
    )


def _known(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
