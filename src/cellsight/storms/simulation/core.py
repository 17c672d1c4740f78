"""A simulated core network: a scenario in, labelled procedures out, a stretch at a time."""

from collections.abc import Iterator
from datetime import UTC

import numpy as np
import polars as pl

from cellsight.signalling.procedures import PROCEDURES, SCHEMA
from cellsight.storms import events
from cellsight.storms.events import SECOND
from cellsight.storms.simulation.background import Background, wake_fleet
from cellsight.storms.simulation.disturbances import run_loop, suffer_outage
from cellsight.storms.simulation.scenario import Scenario
from cellsight.storms.simulation.script import CAUSES, REGISTRATION_TYPES, Script

_STRETCH_S = (900, 14_400)
_STRETCH_SUBSCRIBER_S = 900 * 200_000
"""A small network is written in longer stretches, since each has a fixed cost."""
_LEAD_IN_S = 3600
"""Spells and trips that began this long before the start are under way when it comes."""

_SETTLE_S, _TIMEOUT_S = 0.5, 30.0
"""As the capture reader: how long after its last message, or after none, a row is final."""

_MESSAGES = (24, 10, 8, 22, 10, 16, 12)
"""For each of `PROCEDURES`, roughly, over N2, N4 and the SBI."""

_DNNS = (None, "internet", "ims", "edge", *(f"apn{n}" for n in range(4, 16)))
_PLMN, _FORGED_PLMN = "00101", "999"
_BACKGROUND = (
    "background",
    *(f"background-{habit}" for habit in ("chatty", "commuter", "erratic", "busy")),
    "fleet",
)


class Core:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._scenario = scenario
        network = scenario.network
        self._random = random = np.random.default_rng(seed)
        self._script = Script(network, random)
        self._homes = {
            node: random.integers(0, getattr(network, f"{node}s"), network.subscribers)
            for node in ("gnb", "amf", "smf", "upf")
        }
        self._addresses = {
            node: pl.Series(
                f"10.{subnet}.{n // 250}.{n % 250 + 1}" for n in range(getattr(network, f"{node}s"))
            )
            for subnet, node in enumerate(self._homes, 1)
        }
        msins = pl.Series(random.choice(10**9, network.subscribers, replace=False))
        digits = msins.cast(pl.String).str.zfill(10)
        self._imsis, self._peis = _PLMN + digits, "35000" + digits

        sizes = [fleet.size for fleet in scenario.fleets] + [x.subscribers for x in scenario.loops]
        *casts, _ = np.split(np.arange(network.subscribers), np.cumsum(sizes, dtype=np.int64))
        self._fleets, self._loopers = casts[: len(scenario.fleets)], casts[len(scenario.fleets) :]
        phones = np.arange(sum(map(len, self._fleets)), network.subscribers)
        self._background = background = Background(scenario, self._script, phones)

        self._habits = np.zeros(network.subscribers, np.int64)
        groups = (background.chatty, background.commuters, background.erratic, background.busy)
        for habit, members in enumerate(groups, 1):
            self._habits[members] = habit
        self._habits[: network.subscribers - len(phones)] = _BACKGROUND.index("fleet")
        self._roles = [
            *(("normal", habit) for habit in _BACKGROUND),
            *(("storm", loop.label or loop.does) for loop in scenario.loops),
            *(("normal", f"{outage.node}-outage") for outage in scenario.outages),
        ]

    def run(self) -> Iterator[pl.DataFrame]:
        """The procedures table with `label` and `behaviour`, in the order that rows settle."""
        scenario, script = self._scenario, self._script
        waiting = [self._answer(part) for part in self._disturbances()]
        emitted = 0
        stretch_s = int(np.clip(_STRETCH_SUBSCRIBER_S / scenario.network.subscribers, *_STRETCH_S))
        for start in range(-_LEAD_IN_S, int(np.ceil(scenario.seconds)), stretch_s):
            end = min(start + stretch_s, scenario.seconds)
            self._background.write(start, end)
            for fleet, members in zip(scenario.fleets, self._fleets, strict=True):
                wake_fleet(script, fleet, members, start, end)
            fresh = script.take().filter(pl.col("at") >= 0)
            habits = pl.Series(self._habits[fresh["who"].to_numpy()], dtype=pl.Int32)
            rows = pl.concat([*waiting, self._answer(fresh.with_columns(role=habits))])
            waiting = [rows.filter(pl.col("settled") >= end)]
            if end > 0:
                ready = rows.filter(pl.col("settled") < end).sort("settled", maintain_order=True)
                yield self._render(ready, emitted)
                emitted += len(ready)

    def _disturbances(self) -> Iterator[pl.DataFrame]:
        scenario, script = self._scenario, self._script
        parts = [
            run_loop(script, loop, members)
            for loop, members in zip(scenario.loops, self._loopers, strict=True)
        ] + [
            suffer_outage(script, outage, np.flatnonzero(self._homes[outage.node] == outage.index))
            for outage in scenario.outages
        ]
        for role, part in enumerate(parts, len(_BACKGROUND)):
            yield part.with_columns(role=pl.lit(role, pl.Int32))

    def _answer(self, rows: pl.DataFrame) -> pl.DataFrame:
        """How long the core takes over each attempt, and which ones it never answers."""
        lost = self._random.random(len(rows)) < self._scenario.network.failure_share
        takes = self._random.lognormal(np.log(0.06), 0.6, len(rows))
        return rows.with_columns(
            lost=lost,
            takes=takes,
            settled=pl.col("at") + np.where(lost, _TIMEOUT_S, takes + _SETTLE_S),
        )

    def _render(self, rows: pl.DataFrame, first_id: int) -> pl.DataFrame:
        start = self._scenario.start
        start_us = int((start if start.tzinfo else start.replace(tzinfo=UTC)).timestamp() * SECOND)
        who, kind, session = rows["who"].to_numpy(), pl.col("kind"), pl.col("session")

        def moment(seconds: pl.Expr) -> pl.Expr:
            return ((seconds * SECOND).cast(pl.Int64) + start_us).cast(SCHEMA["time"])

        def named(names: tuple[object, ...], column: str) -> pl.Series:
            return pl.Series(names).gather(rows[column])

        def address(node: str, moved: pl.Series | int = 0) -> pl.Series:
            addresses = self._addresses[node]
            return addresses.gather((self._homes[node][who] + np.asarray(moved)) % len(addresses))

        forged = _FORGED_PLMN + (pl.col("role").cast(pl.Int64) * 10**8 + pl.col("identity")).cast(
            pl.String
        ).str.zfill(12)
        imsi = pl.lit(self._imsis.gather(who))
        if rows["identity"].max():
            imsi = pl.when(pl.col("identity") > 0).then(forged).otherwise(imsi)
        succeeded = ~pl.col("lost") & (pl.col("cause") == 0)
        labels, behaviours = zip(*self._roles, strict=True)
        known: dict[str, pl.Expr | pl.Series] = {
            "id": (pl.int_range(pl.len()) + first_id).cast(pl.String),
            "time": moment(pl.col("at")),
            "end_time": moment(pl.col("at") + pl.col("takes")),
            "bearer_time": pl.when(succeeded, kind == events.ESTABLISH).then(
                moment(pl.col("at") + pl.col("takes"))
            ),
            "subscriber": imsi,
            "imsi": imsi,
            "procedure": named(PROCEDURES, "kind"),
            "outcome": pl.when(succeeded)
            .then(pl.lit("success"))
            .when("lost")
            .then(pl.lit("timeout"))
            .otherwise(pl.lit("reject")),
            "cause": pl.when(~pl.col("lost")).then(named(CAUSES, "cause")),
            "pdu_session_id": pl.when(session > 0).then(session),
            "dnn": named(_DNNS, "session"),
            "sst": pl.when(session > 0).then(1 + (session == _DNNS.index("edge"))),
            "gnb_ip": address("gnb", rows["moved"]),
            "amf_ip": address("amf"),
            "smf_ip": pl.when(session > 0).then(address("smf")),
            "upf_ip": pl.when(session > 0).then(address("upf")),
            "pei": self._peis.gather(who),
            "registration_type": named(REGISTRATION_TYPES, "registration_type"),
            "messages": named(_MESSAGES, "kind"),
            "settled_at": moment(pl.col("settled")),
        }
        return rows.with_columns(
            **{name: known.get(name, pl.lit(None)).cast(dtype) for name, dtype in SCHEMA.items()},
            label=named(labels, "role"),
            behaviour=named(behaviours, "role"),
        ).select(*SCHEMA, "label", "behaviour")
