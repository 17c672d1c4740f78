"""What innocent subscribers do on a healthy network."""

import numpy as np

from cellsight.kernels import Ints
from cellsight.storms import events
from cellsight.storms.simulation.scenario import Fleet, Scenario
from cellsight.storms.simulation.script import (
    MOBILITY,
    PERIODIC,
    Floats,
    Script,
    elapsed,
    spread,
)

DAY_S = 86_400
_PEAK_S = 16 * 3600
_RUSH_HOURS_S = (8 * 3600, 17.5 * 3600)

# The mix of actions that the lab's busiest background subscribers show.
_BUSY_MIX = {"wake": 0.55, "reregister": 0.13, "switch off": 0.09, "recreate": 0.17, "add": 0.06}
_ERRATIC_MIX = {
    events.REGISTRATION: 0.13,
    events.DEREGISTRATION: 0.09,
    events.SERVICE_REQUEST: 0.22,
    events.ESTABLISH: 0.31,
    events.RELEASE: 0.25,
}


class Background:
    def __init__(self, scenario: Scenario, script: Script, phones: Ints) -> None:
        self._scenario = scenario
        self._script = script
        self._random = script.random
        self._phones = phones
        self._timer_phase = self._random.random(len(phones))
        start = scenario.start
        self._since_midnight_s = start.hour * 3600 + start.minute * 60 + start.second
        self.busy, self.erratic, self.chatty, self.commuters = (
            self._random.choice(phones, round(group.share * len(phones)), replace=False)
            for group in (scenario.busy, scenario.erratic, scenario.chatty, scenario.commuters)
        )
        days = np.arange(-1, (self._since_midnight_s + scenario.seconds) // DAY_S + 1)
        midnights = days[:, None] * DAY_S - self._since_midnight_s
        self._busy_at, self._erratic_at, self._chatty_at = (
            midnights + self._times_of_day((len(days), len(group)))
            for group in (self.busy, self.erratic, self.chatty)
        )
        self._trips_at = np.concatenate(
            [
                midnights + self._random.normal(rush, 3600, (len(days), len(self.commuters)))
                for rush in _RUSH_HOURS_S
            ]
        )

    def write(self, start: float, end: float) -> None:
        """Everything that begins in this stretch, however long it then goes on."""
        self._everyday(start, end)
        for group, begins, act in (
            (self.busy, self._busy_at, self._busy_spells),
            (self.erratic, self._erratic_at, self._erratic_spells),
            (self.chatty, self._chatty_at, self._chatty_spells),
            (self.commuters, self._trips_at, self._trips),
        ):
            day, member = np.nonzero((start <= begins) & (begins < end))
            act(group[member], begins[day, member])

    def _load(self, since_midnight_s: Floats) -> Floats:
        """From 0 to 1, at the peak."""
        swing = self._scenario.phones.daily_swing
        return (1 + swing * np.cos((since_midnight_s - _PEAK_S) * 2 * np.pi / DAY_S)) / (1 + swing)

    def _times_of_day(self, shape: tuple[int, int]) -> Floats:
        seconds = np.arange(DAY_S, dtype=np.float64)
        load = self._load(seconds)
        whole = self._random.choice(seconds, shape, p=load / load.sum())
        return np.asarray(whole + self._random.random(shape))

    def _everyday(self, start: float, end: float) -> None:
        script, phones = self._script, self._scenario.phones

        def arrivals(per_day: float) -> tuple[Ints, Floats]:
            peak = per_day * (1 + phones.daily_swing) * len(self._phones) * (end - start) / DAY_S
            at = self._random.uniform(start, end, self._random.poisson(peak))
            at = at[self._random.random(len(at)) < self._load(at + self._since_midnight_s)]
            return self._random.choice(self._phones, len(at)), at

        script.add(events.SERVICE_REQUEST, *arrivals(phones.service_requests))
        script.attach(*arrivals(phones.attaches))
        script.reregister(*arrivals(phones.restarts))
        script.call(*arrivals(phones.calls))
        script.give_up(*arrivals(phones.refusals))
        who, at = arrivals(phones.session_changes)
        script.recreate(who, at, script.any_session(who), script.draw((0.1, 30), who))
        if timer_s := phones.periodic_registration_s:
            first, last = (np.ceil(t / timer_s - self._timer_phase) for t in (start, end))
            phone, turn = spread((last - first).astype(np.int64))
            at = (first[phone] + turn + self._timer_phase[phone]) * timer_s
            script.add(events.REGISTRATION, self._phones[phone], at, registration_type=PERIODIC)

    def _busy_spells(self, members: Ints, begins: Floats) -> None:
        script, busy = self._script, self._scenario.busy
        length, wait, rest = (
            script.draw(bounds, members) for bounds in (busy.spell_s, busy.wait_s, busy.rest_s)
        )
        spell, place = spread((length / (wait + rest)).astype(np.int64) + 1)
        action = self._random.choice(len(_BUSY_MIX), len(spell), p=list(_BUSY_MIX.values()))
        wake, reregister, switch_off, recreate, add = (action == n for n in range(len(_BUSY_MIX)))
        # A UE that needs the session asks for it again at once.
        reopen = np.where(
            self._random.random(len(spell)) < 0.15,
            script.draw((0.01, 0.3), spell),
            script.draw(busy.reopen_s, spell),
        )
        takes = np.select(
            [wake, switch_off, recreate],
            [script.draw((5, 10), spell), script.draw((5, 100), spell), reopen],
            script.draw((0.2, 1), spell),
        )
        attaching = (reregister | switch_off) * 1.2 * script.sessions[members[spell]]
        offset = elapsed(
            takes + attaching + rest[spell] + self._random.exponential(wait[spell]), place
        )
        who, at, inside = members[spell], begins[spell] + offset, offset < length[spell]

        chosen = wake & inside
        script.add(events.SERVICE_REQUEST, who[chosen], (at + takes)[chosen])
        chosen = reregister & inside
        script.reregister(who[chosen], at[chosen])
        chosen = switch_off & inside
        script.detach(who[chosen], at[chosen])
        script.attach(who[chosen], (at + takes)[chosen])
        chosen = recreate & inside
        script.recreate(who[chosen], at[chosen], script.any_session(who[chosen]), reopen[chosen])
        for kind, chosen in ((events.ESTABLISH, place % 2 == 0), (events.RELEASE, place % 2 == 1)):
            chosen &= add & inside
            script.add(kind, who[chosen], at[chosen], session=script.sessions[who[chosen]] + 1)

    def _erratic_spells(self, members: Ints, begins: Floats) -> None:
        script, erratic = self._script, self._scenario.erratic
        wait = script.draw(erratic.wait_s, members)
        spell, place = spread((script.draw(erratic.spell_s, members) / wait).astype(np.int64))
        who = members[spell]
        at = begins[spell] + elapsed(self._random.exponential(wait[spell]), place)
        mix = {events.SERVICE_REQUEST: 1.0} if erratic.only_wakes else _ERRATIC_MIX
        kind = self._random.choice(list(mix), len(who), p=list(mix.values()))
        has_session = np.isin(kind, (events.ESTABLISH, events.RELEASE))
        script.add(kind, who, at, session=script.any_session(who) * has_session)

    def _chatty_spells(self, members: Ints, begins: Floats) -> None:
        script, chatty = self._script, self._scenario.chatty
        period = script.draw(chatty.period_s, members)
        spell, place = spread((script.draw(chatty.spell_s, members) / period).astype(np.int64))
        # From a keep-alive timer, which is exact, to a person who is messaging.
        lateness = period * self._random.random(len(members)) ** 4
        gaps = period[spell] + self._random.exponential(lateness[spell])
        script.add(events.SERVICE_REQUEST, members[spell], begins[spell] + elapsed(gaps, place))

    def _trips(self, members: Ints, begins: Floats) -> None:
        script, commuters = self._script, self._scenario.commuters
        between = script.draw(commuters.handover_s, members)
        trip, place = spread((script.draw(commuters.trip_s, members) / between).astype(np.int64))
        who = members[trip]
        at = begins[trip] + elapsed(self._random.gamma(3, between[trip] / 3), place)
        script.add(events.HANDOVER, who, at, moved=place + 1)
        new_area = self._random.random(len(who)) < commuters.new_area_share
        script.add(
            events.REGISTRATION,
            who[new_area],
            at[new_area] + 0.2,
            registration_type=MOBILITY,
            moved=place[new_area] + 1,
        )


def wake_fleet(script: Script, fleet: Fleet, members: Ints, start: float, end: float) -> None:
    for turn in range(int(np.ceil(start / fleet.every_s)), int(np.ceil(end / fleet.every_s))):
        at = turn * fleet.every_s + script.draw((0, fleet.spread_s), members)
        if fleet.attaches:
            script.attach(members, at)
            script.detach(members, at + script.draw((10, 20), members))
        else:
            script.add(events.SERVICE_REQUEST, members, at)
