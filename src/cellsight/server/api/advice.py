"""What to check next, for each behaviour. A step whose evidence is missing is left out."""

from collections.abc import Iterator
from contextlib import suppress

from cellsight.live.misuse.episodes import SLICE_MISUSE
from cellsight.live.notices import LOST_RECORDS, SILENT_SOURCE
from cellsight.store.search import Row
from cellsight.storms.judging import offenders, signals
from cellsight.storms.judging.storms import COORDINATED_STORM

_WHOSE = "Look the subscriber up in provisioning: is it a probe, a test SIM or part of a fleet?"

_STEPS = {
    offenders.SESSION_LOOP: (
        "Read the log of SMF {smf_ip}: does the UE or the network release each session?",
        "Check that DNN {dnn} works end to end. A device that gets no answer may redial.",
        _WHOSE,
    ),
    offenders.REGISTRATION_LOOP: (
        "Read the log of AMF {amf_ip}: does the UE deregister, or just come back?",
        "See whether other UEs at gNB {gnb_ip} do the same, which points to coverage.",
        _WHOSE,
    ),
    offenders.SERVICE_REQUEST_FLOOD: (
        "Compare the inactivity timer of gNB {gnb_ip} with the period, {period_s} s. "
        "A keep-alive just above the timer wakes the UE every time.",
        "See whether the requests answer paging. If so, the UE is the victim of a sender.",
        _WHOSE,
    ),
    offenders.REJECTED_RETRIES: (
        "Check the subscription against the cause: {cause}.",
        "If the refusal is right, the device ignores its back-off timers: tell its owner.",
        _WHOSE,
    ),
    COORDINATED_STORM: (
        "Check that AMF {amf_ip} is keeping up, and serving other subscribers.",
        "Most members go through UPF {upf_ip}: check its PFCP load.",
        "See what the members share: a customer, a device model, a recent firmware update.",
        "To stop them, bar their subscriptions in the core. cellsight itself blocks nothing.",
    ),
    signals.CORE_FAULT: (
        "Start from the commonest cause: {cause}.",
        "Check that SMF {smf_ip} and UPF {upf_ip} are up, and their PFCP association.",
        "Check AMF {amf_ip}, and the functions that it depends on.",
        "Ban nobody: these subscribers are retrying because the network fails them.",
    ),
    signals.MASS_REATTACH: (
        "Check whether gNB {gnb_ip} restarted, or lost its N2 link, just before.",
        "If it recurs on the hour, it is a fleet: ask its owner to spread the attaches.",
    ),
    signals.ROTATING_IDENTITIES: (
        "Most attempts came through gNB {gnb_ip}: look for the transmitter there.",
        "Rule out a batch of new SIMs that nobody has provisioned.",
        "Bans cannot help, since each attempt has a new identity. Use access barring at the gNB.",
    ),
    signals.WIDE_BOTNET: (
        "See what the busiest subscribers share: a customer, a device model, an app.",
        "Check the headroom of AMF {amf_ip}. No single subscriber is fast enough to accuse.",
    ),
    SLICE_MISUSE: (
        "Confirm that RNTI {ue} still belonged to the same UE: a gNB uses an RNTI again.",
        "Check the latency of the other {assigned} UEs in the cell at that time.",
        "If the {observed} traffic is wanted, move it to its own slice. If not, cap the session's "
        "bit rate.",
    ),
    SILENT_SOURCE: (
        "Check the tap, port mirror or process that feeds {source}.",
        "Until it is back, no news from that source is not good news.",
    ),
    LOST_RECORDS: (
        "The workers fell behind the retention of {source}: add workers, or keep records longer.",
        "Run `cellsight storms detect` on a capture of the gap, if there is one.",
    ),
}


def next_steps(incident: Row) -> Iterator[str]:
    """A network incident counts each place, and its commonest stands for it."""
    facts = {
        name: max(value, key=lambda key: _count(value[key])) if isinstance(value, dict) else value
        for name, value in incident["evidence"].items()
        if value
    }
    if "network_incident" in facts:
        yield "Start from its storm: it is one of several that began together."
    for step in _STEPS.get(incident["behaviour"], ()):
        with suppress(KeyError):
            yield step.format_map(facts)


def _count(value: object) -> float:
    return value if isinstance(value, int | float) else 0
