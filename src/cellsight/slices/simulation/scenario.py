"""Scenarios: TOML files that name a cell and its flows.

Any value may be a list, from which each run draws one, or `{ from = 1, to = 10 }`, from which it
draws evenly on a logarithmic scale. A run depends only on its scenario and its seed.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from cellsight.errors import InputError
from cellsight.kernels import Rows
from cellsight.slices.simulation.traffic import PROFILES, chatter
from cellsight.toml_files import ScenarioChoice, read_scenario

BUNDLED = Path(__file__).with_name("scenarios")

MAX_UES = 256
MAX_SECONDS = 3600
"""Packets are drawn before the run starts, so its length has a limit."""


@dataclass(frozen=True)
class Cell:
    """The defaults are the slice paper's cell: 100 MHz at 30 kHz."""

    prbs: int = 273
    scs_khz: int = 30
    tdd: str = "DDDSU"
    """One letter a slot: Downlink, Uplink, Special (a short downlink slot), or F for FDD."""
    qam: int = 256
    dl_layers: int = 2
    dl_snr_db: float = 28
    ul_snr_db: float = 20
    shadowing_db: float = 2
    block_errors: float = 0.05
    """The share of blocks that link adaptation lets fail."""
    load: float = 0
    """The mean share of resource blocks that go to UEs outside the scenario."""
    min_dl_prbs: int = 1
    """Some schedulers pad every downlink block to this size."""
    sr_period_ms: float = 20
    sr_grant_bytes: int = 500
    prescheduling_ms: float = 0
    """If not 0, a UE that has just had traffic gets uplink grants this often, unasked."""
    polling_ms: float = 0
    """If not 0, every UE gets an uplink grant this often, for a channel report on the PUSCH."""
    csi_period_ms: float = 20

    def __post_init__(self) -> None:
        rules = {
            "prbs must be a whole number from 11 to 275": self.prbs in range(11, 276),
            "scs_khz must be 15, 30, 60 or 120": self.scs_khz in (15, 30, 60, 120),
            "tdd must be F, or letters from D, S and U with a D and a U": self.tdd == "F"
            or {*"DU"} <= {*self.tdd} <= {*"DSU"},
            "qam must be 64 or 256": self.qam in (64, 256),
            "dl_layers must be from 1 to 4": self.dl_layers in range(1, 5),
            "load and block_errors must be from 0 to 0.9": 0 <= self.load <= 0.9
            and 0 <= self.block_errors <= 0.9,
            "periods and sizes must be above 0": min(
                self.sr_period_ms, self.csi_period_ms, self.sr_grant_bytes, self.min_dl_prbs
            )
            > 0,
            "shadowing_db and periods must not be negative": min(
                self.shadowing_db, self.prescheduling_ms, self.polling_ms
            )
            >= 0,
            "SNRs must be numbers": math.isfinite(self.dl_snr_db + self.ul_snr_db),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)


@dataclass(frozen=True)
class Flow:
    ue: int
    """From 0."""
    traffic: str
    slice: str
    start_s: float
    end_s: float
    packets: Rows


@dataclass(frozen=True)
class Run:
    """A scenario with every value drawn."""

    seconds: float
    cell: Cell
    flows: list[Flow]


def draw_run(scenario: ScenarioChoice, rng: Generator) -> Run:
    try:
        return _run(rng, **read_scenario(scenario, BUNDLED))
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        # Python's own words name a key that is unknown or missing, after a function's name.
        cause = str(error).split("() ")[-1].replace("keyword argument", "key")
        raise InputError(scenario, f"is not a valid scenario: {cause}") from None


def _run(rng: Generator, flow: list[dict[str, Any]], seconds: Any = 20, cell: Any = None) -> Run:
    seconds = _draw(rng, seconds)
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError(f"seconds must be above 0 and at most {MAX_SECONDS}")
    drawn_cell = Cell(**_draw_all(rng, cell or {}))
    flows: list[Flow] = []
    for table in flow:
        for _ in range(_draw(rng, table.pop("count", 1))):
            next_ue = max((other.ue for other in flows), default=-1) + 2
            settings = _draw_all(rng, {"ue": next_ue} | table)
            flows.append(_flow(rng, seconds, **settings))
    if not flows:
        raise ValueError("it has no flow")
    return Run(seconds, drawn_cell, flows)


def _flow(
    rng: Generator,
    seconds: float,
    /,
    ue: int,
    traffic: str,
    start_s: float = 0,
    end_s: float = math.inf,
    on_s: float = math.inf,
    off_s: float = 0,
    chatter_per_s: float = 0,
    **settings: Any,
) -> Flow:
    if traffic not in PROFILES:
        raise ValueError(f"traffic must be one of {', '.join(PROFILES)}, not {traffic!r}")
    if ue not in range(1, MAX_UES + 1):
        raise ValueError(f"UEs are numbered from 1 to {MAX_UES}")
    end_s = min(end_s, seconds)
    if not 0 <= start_s < end_s or min(on_s, off_s, chatter_per_s, *settings.values()) < 0:
        raise ValueError(
            f"its {traffic} flow has a negative value, or does not start before its end"
        )
    label, offer = PROFILES[traffic]
    packets = offer(rng, end_s - start_s, **settings)
    if off_s:
        packets = packets[packets["time_s"] % (on_s + off_s) < on_s]
    if chatter_per_s:
        packets = np.concatenate([packets, chatter(rng, end_s - start_s, chatter_per_s)])
    packets["time_s"] += start_s
    packets = packets[packets["time_s"] < end_s]
    # A label runs on while the last packets drain.
    end_s = min(end_s, packets["time_s"].max(initial=start_s) + 0.3)
    return Flow(int(ue) - 1, traffic, label, start_s, end_s, packets)


def _draw_all(rng: Generator, table: dict[str, Any]) -> dict[str, Any]:
    return {key: _draw(rng, value) for key, value in table.items()}


def _draw(rng: Generator, value: Any) -> Any:
    if isinstance(value, list):
        return _draw(rng, value[rng.integers(len(value))])
    if not isinstance(value, dict):
        return value
    if value.keys() != {"from", "to"} or not 0 < value["from"] <= value["to"]:
        raise ValueError("a range is { from = A, to = B }, with A above 0 and at most B")
    drawn = float(np.exp(rng.uniform(np.log(value["from"]), np.log(value["to"]))))
    return round(drawn) if all(isinstance(end, int) for end in value.values()) else drawn
