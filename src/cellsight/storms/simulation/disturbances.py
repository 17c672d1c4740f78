"""What goes wrong: subscribers that loop, and nodes that fail."""

import numpy as np
import polars as pl

from cellsight.kernels import Ints
from cellsight.storms import events
from cellsight.storms.simulation.scenario import Loop, Outage
from cellsight.storms.simulation.script import (
    INITIAL,
    NETWORK_FAILURE,
    NOT_ALLOWED,
    UNKNOWN_DNN,
    UNKNOWN_GUTI,
    Script,
    elapsed,
    spread,
)


def run_loop(script: Script, loop: Loop, members: Ints) -> pl.DataFrame:
    period = np.exp(script.draw((np.log(loop.period_s[0]), np.log(loop.period_s[1])), members))
    member, turn = spread(np.ceil(loop.seconds / period).astype(np.int64))
    gaps = period[member] * script.draw((1 - loop.jitter, 1 + loop.jitter), member)
    begins = loop.start_s + script.draw((0, loop.stagger_s), members)
    who, at = members[member], begins[member] + elapsed(gaps, turn)
    session = script.any_session(members)[member]
    if loop.rotates == "sessions":
        session = turn % script.random.integers(2, events.LAST_SESSION_ID, len(members))[member] + 1

    match loop.does:
        case "recreate":
            script.recreate(who, at, session, gaps * script.draw(loop.pause, who))
        case "reregister":
            script.reregister(who, at)
        case "reboot":
            script.reboot(who, at)
        case "register":
            script.add(events.DEREGISTRATION, who, at)
            back = at + np.minimum(gaps / 2, script.draw((0.1, 0.5), who))
            script.add(events.REGISTRATION, who, back, registration_type=INITIAL)
        case "refused":
            script.add(events.REGISTRATION, who, at, registration_type=INITIAL, cause=NOT_ALLOWED)
        case "refused-session":
            script.add(events.ESTABLISH, who, at, session=session, cause=UNKNOWN_DNN)
        case "wake":
            script.add(events.SERVICE_REQUEST, who, at)
        case "modify":
            script.add(events.MODIFY, who, at, session=session)

    # The host's and the radio's own delays blur even an exact timer.
    procedures = script.take()
    blur = script.random.exponential(min(0.03, loop.period_s[0] / 20), len(procedures))
    if loop.rotates == "identities":
        turns = pl.DataFrame({"who": who, "at": at, "identity": np.arange(len(who)) + 1})
        procedures = (
            procedures.sort("at")
            .drop("identity")
            .join_asof(
                turns.cast({"who": pl.Int32, "identity": pl.Int32}).sort("at"),
                on="at",
                by="who",
                check_sortedness=False,
            )
            .select(procedures.columns)
        )
    return procedures.with_columns(at=pl.col("at") + blur)


def suffer_outage(script: Script, outage: Outage, victims: Ints) -> pl.DataFrame:
    repaired = outage.start_s + outage.seconds
    back = repaired + script.draw((0, outage.return_s), victims)
    match outage.node:
        case "gnb":
            script.reboot(victims, back)
        case "amf":
            script.add(events.SERVICE_REQUEST, victims, back, cause=UNKNOWN_GUTI)
            script.attach(victims, back + script.draw((0.1, 1), victims))
        case "upf":
            noticed = outage.start_s + script.draw((0, min(10, outage.seconds)), victims)
            retry = script.draw(outage.retry_s, victims)
            victim, turn = spread(np.ceil((repaired - noticed) / retry).astype(np.int64))
            at = noticed[victim] + 0.1 + turn * retry[victim]
            script.add(events.RELEASE, victims, noticed, session=1)
            script.add(events.ESTABLISH, victims[victim], at, session=1, cause=NETWORK_FAILURE)
            script.add(events.ESTABLISH, victims, back + 0.2, session=1)
    return script.take()
