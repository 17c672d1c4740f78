"""Simulated traffic that widens training: loops of every kind and pace, and hard innocents.

A few labelled recordings cannot show what the oddest of a million innocent subscribers looks like.
"""

from itertools import product
from typing import Any

from cellsight.storms.simulation.scenario import Busy, Scenario

_NOTHING_ELSE: dict[str, Any] = {
    "phones": {
        **dict.fromkeys(("service_requests", "attaches", "restarts", "session_changes"), 0),
        **dict.fromkeys(("calls", "refusals", "periodic_registration_s", "daily_swing"), 0),
    },
    **{group: {"share": 0} for group in ("busy", "chatty", "commuters")},
}

# The periods, in seconds, at which each thing is a storm. Slower than these, healthy phones do it.
_PERIODS_S = {
    "recreate": ((0.05, 1), (1, 3), (2, 5), (3, 8), (8, 25), (15, 50)),
    "reregister": ((0.5, 3), (3, 10), (10, 40)),
    "reboot": ((0.5, 3), (3, 10), (10, 40)),
    "register": ((0.05, 2), (2, 8), (8, 40)),
    "refused": ((0.05, 2), (2, 6), (6, 15), (15, 50)),
    "refused-session": ((0.05, 2), (2, 10), (10, 40)),
    "wake": ((0.003, 0.5), (0.5, 3), (2, 5)),
    "modify": ((0.01, 1), (1, 5)),
}
_TURNS = 24

# Jitter, and the share of a turn for which a session stays released.
_TIMINGS = (
    (0.01, 0.5),
    (0.05, (0.45, 0.55)),
    (0.15, (0.35, 0.65)),
    (0.03, (0.02, 0.9)),
    (0.35, (0.05, 0.3)),
    (0.6, (0.02, 0.9)),
)

# Kinds of spell: their share, their scenario's table, what it says, and a subscriber's sessions.
_Temper = tuple[float, str, dict[str, Any], tuple[int, int]]
_EXPECTED: tuple[_Temper, ...] = (
    (0.7, "busy", {"wait_s": (8, 25)}, (1, 3)),
    (0.1, "busy", {"rest_s": 0, "reopen_s": (1, 15)}, (1, 4)),
    (0.2, "erratic", {}, (1, 3)),
)
_EXAGGERATED: tuple[_Temper, ...] = (
    (0.20, "busy", {"wait_s": (6, 18)}, (1, 3)),
    (0.08, "busy", {"wait_s": (2, 6)}, (1, 3)),
    (0.15, "busy", {"wait_s": (4, 14), "rest_s": (0, 3)}, (3, 6)),
    (0.20, "busy", {"wait_s": (6, 18), "rest_s": 0, "reopen_s": (0.5, 15)}, (1, 3)),
    (0.30, "erratic", {"wait_s": (7, 16)}, (1, 4)),
    (0.04, "erratic", {"wait_s": (7, 25), "only_wakes": True}, (1, 1)),
)

# Times a day. At these rates a few phones do a thing twice at once as often as a network does.
_TWICE_AT_ONCE = {"attaches": 2, "restarts": 2, "session_changes": 4, "calls": 8, "refusals": 0.2}

SUBSCRIBERS_PER_SPELL = 1 / Busy().share
"""A day of this many subscribers holds one busy spell."""


def loops(offenders_each: int) -> Scenario:
    table = [
        {
            "does": does,
            "subscribers": offenders_each // (1 if rotates == "nothing" else 4),
            "period_s": period,
            "seconds": _TURNS
            * (4 if jitter == 0.01 and period[1] < 10 else 1)
            * (period[0] * period[1]) ** 0.5,
            "start_s": 600,
            "jitter": jitter,
            "pause": pause,
            "rotates": rotates,
        }
        for does, periods in _PERIODS_S.items()
        for period, (jitter, pause), rotates in product(periods, _TIMINGS, ("nothing", "sessions"))
        # Slow and ragged at once is what a busy innocent looks like.
        if jitter * period[1] <= 10
        if rotates == "nothing" or (does in ("recreate", "refused-session") and period[1] <= 10)
    ]
    return Scenario.model_validate(
        _NOTHING_ELSE
        | {
            "seconds": 1800,
            "network": {"subscribers": offenders_each * len(table), "sessions": (1, 4)},
            # Offenders have a past and a life of their own, which must not hide them.
            "phones": {
                "refusals": 0,
                "service_requests": 300,
                "restarts": 100,
                "session_changes": 100,
            },
            "loops": table,
        }
    )


def innocents(spells: int, *, exaggerated: bool) -> list[Scenario]:
    """The hardest part of a normal day: about `spells` busy spells, and others who repeat.

    Trees draw their line at the oddest innocent that they were shown, and the next day brings an
    odder one. Learning from exaggerated innocents leaves a margin.
    """
    busy = [
        {
            "network": {"subscribers": max(1, round(share * spells)), "sessions": sessions},
            table: {"share": 1, **temper},
        }
        for share, table, temper, sessions in (_EXAGGERATED if exaggerated else _EXPECTED)
    ]
    others = {
        "network": {"subscribers": spells // 5, "sessions": (1, 6 if exaggerated else 3)},
        "phones": _NOTHING_ELSE["phones"]
        | {name: rate * (4 if exaggerated else 1) for name, rate in _TWICE_AT_ONCE.items()},
        "chatty": {"share": 0.3, "spell_s": (300, 900), "period_s": (7 if exaggerated else 10, 40)},
        "commuters": {
            "share": 0.7 if exaggerated else 0.3,
            "trip_s": (600, 1800),
            "handover_s": (12, 60) if exaggerated else (25, 90),
            "new_area_share": 0.6,
        },
    }
    size = max(1, spells // 500)
    fleets = [
        {"size": size, "every_s": every_s, "spread_s": spread_s, "attaches": True}
        for every_s, spread_s in product((60, 75, 120), (0, 2, 10))
    ]
    meters = {"seconds": 900, "network": {"subscribers": size * len(fleets)}, "fleets": fleets}
    day = _NOTHING_ELSE | {"seconds": 86_400}
    return [Scenario.model_validate(day | people) for people in (*busy, others, meters)]
