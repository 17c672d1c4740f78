"""Each cell's demand by class, and a split of its PRBs that would meet it, for an xApp."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse
from pydantic import AwareDatetime, BaseModel, Field

from cellsight.epoch import SECOND_US, from_us, to_us
from cellsight.server.site import Here
from cellsight.slices.verdicts import CLASSES
from cellsight.store import radio_history

router = APIRouter(tags=["Slices"])

URLLC_HEADROOM = 2
"""Its packets cannot wait for a quieter slot, and the busiest second hides the busiest slots."""
RESERVE = 0.05
"""The share that every class keeps, so that its first UE can start."""

_POLL_S = 0.25


class Asked(BaseModel):
    window_s: int = Field(10, ge=1, le=60, description="How many seconds to look back.")
    prbs: int = Field(
        100, ge=len(CLASSES), le=10_000, description="The PRBs to split. 100 gives percentages."
    )
    source: str | None = None
    cell: int | None = Field(None, ge=0, le=2**62)
    until: AwareDatetime | None = Field(None, description="By default, each source's own present.")


class ClassDemand(BaseModel):
    ues: int = Field(description="The most that sent it in one second.")
    prbs_per_s: float | None = Field(description="Summed over slots and both directions.")
    peak_prbs_per_s: int | None
    bits_per_s: float | None = Field(description="Of transport blocks.")
    suggested_prbs: int | None = Field(description="Null where the source shows no PRBs.")


class CellDemand(BaseModel):
    source: str
    cell: int | None
    start: datetime
    end: datetime
    classes: dict[str, ClassDemand]


class Demand(BaseModel):
    cells: list[CellDemand] = Field(description="Those with user traffic in the window.")


@router.get("/demand")
def demand(site: Here, asked: Annotated[Asked, Query()]) -> Demand:
    """Each cell's demand by class, and a suggested split of its PRBs."""
    cells = []
    for source, present in radio_history.presents(site.database, asked.source).items():
        end = to_us(asked.until) // SECOND_US * SECOND_US if asked.until else present
        start = end - asked.window_s * SECOND_US
        rows = radio_history.use_by_class(site.database, source, start, end, asked.cell)
        for cell, its_rows in groupby(rows, lambda row: row["cell"]):
            cells.append(
                CellDemand(
                    source=source,
                    cell=None if cell < 0 else cell,
                    start=from_us(start),
                    end=from_us(end),
                    classes=_by_class({row["slice"]: row for row in its_rows}, asked),
                )
            )
    return Demand(cells=cells)


@router.get("/demand/stream", response_class=EventSourceResponse)
async def demand_stream(site: Here, asked: Annotated[Asked, Query()]) -> AsyncIterator[Demand]:
    """The same as server-sent events: one now, and one for each change. With `until`, one."""
    yield (told := await run_in_threadpool(demand, site, asked))
    while asked.until is None:
        await asyncio.sleep(_POLL_S)
        if (current := await run_in_threadpool(demand, site, asked)) != told:
            yield (told := current)


def _by_class(rows: Mapping[str, Mapping[str, int]], asked: Asked) -> dict[str, ClassDemand]:
    nothing = dict.fromkeys(("ues", "prbs", "peak", "bytes"), 0)
    used = {name: rows.get(name, nothing) for name in CLASSES}
    has_prbs, has_bytes = (any(it[sum] for it in used.values()) for sum in ("prbs", "bytes"))
    needs = {
        "URLLC": URLLC_HEADROOM * used["URLLC"]["peak"],
        "mMTC": used["mMTC"]["peak"],
        "eMBB": used["eMBB"]["prbs"] / asked.window_s,  # It can wait, so its mean will do.
    }
    suggested = split(needs, asked.prbs) if has_prbs else {}
    return {
        name: ClassDemand(
            ues=it["ues"],
            prbs_per_s=it["prbs"] / asked.window_s if has_prbs else None,
            peak_prbs_per_s=it["peak"] if has_prbs else None,
            bits_per_s=8 * it["bytes"] / asked.window_s if has_bytes else None,
            suggested_prbs=suggested.get(name),
        )
        for name, it in used.items()
    }


def split(needs: Mapping[str, float], prbs: int) -> dict[str, int]:
    """The reserve for each, and the rest in proportion, rounded by the largest remainders."""
    reserve = max(int(RESERVE * prbs), 1)
    rest = prbs - reserve * len(needs)
    exact = {name: reserve + rest * need / sum(needs.values()) for name, need in needs.items()}
    short = prbs - sum(map(int, exact.values()))
    rounded_up = sorted(exact, key=lambda name: -(exact[name] % 1))[:short]
    return {name: int(share) + (name in rounded_up) for name, share in exact.items()}
