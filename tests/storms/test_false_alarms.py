"""The bundled model on innocents that are not the simulator's, and on other people's cores."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cellsight import storms
from cellsight.storms.simulation.curriculum import SUBSCRIBERS_PER_SPELL
from cellsight.storms.simulation.script import elapsed, spread

LAB = Path(__file__).parents[2] / "training" / "storms-lab"

ACTIONS_IN_A_SPELL = 30
LOOPS_IN_PUBLIC = {
    "open5gs-reregistration-burst": {"registration loop"},
    "open5gs20-test-suite": {"service-request flood"},
}


def reshuffled_spells(spells, seed):
    """A day of spells, each a random draw of what the lab's busiest innocents did and their pauses.

    An action is a run of procedures with no pause of over 3 s.
    """
    runs = []
    for run in sorted(LAB.iterdir()):
        labels = pl.read_csv(run / "labels.csv", infer_schema=False)
        busy = labels.filter(behaviour="background-busy").select("imsi")
        runs.append(pl.read_parquet(run / "procedures.parquet").join(busy, on="imsi"))
    at = pl.col("time").dt.epoch("us")
    real = pl.concat(
        run.sort("imsi", "time").with_columns(pause=at.diff().over("imsi")) for run in runs
    )
    real = real.with_columns(action=(pl.col("pause").fill_null(10**9) > 3e6).cum_sum())
    real = real.with_row_index().with_columns(offset=at - at.first().over("action"))
    actions = real.group_by("action", maintain_order=True).agg(
        pl.col("index", "pause").first(), pl.len().cast(pl.Int64), pl.max("offset")
    )

    random = np.random.default_rng(seed)
    spell, place = spread(np.full(spells, ACTIONS_IN_A_SPELL))
    drawn = actions[random.integers(0, len(actions), len(spell))]
    pauses = random.choice(actions["pause"].drop_nulls().to_numpy(), len(spell))
    begins = random.integers(0, 86_400 * 10**6, spells)[spell]
    begins += elapsed(pauses + drawn["offset"].to_numpy(), place)
    action, step = spread(drawn["len"].to_numpy())
    rows = drawn["index"].to_numpy()[action] + step
    times = begins[action] + real["offset"].to_numpy()[rows]
    for batch in np.array_split(np.argsort(times), spells // 2000 + 1):
        time = pl.Series(times[batch]).cast(real["time"].dtype)
        who = pl.Series(spell[action[batch]]).cast(pl.String)
        yield real[rows[batch]].with_columns(
            time=time, settled_at=time, subscriber=who, aliases=pl.lit(None, pl.String)
        )


@pytest.mark.parametrize("is_xdr", [False, True])
def test_real_busy_innocents_reshuffled_keep_to_the_budget(request, is_xdr):
    spells = 50_000 if request.config.getoption("--thorough") else 2000
    batches = reshuffled_spells(spells, seed=7)
    if is_xdr:
        hidden = pl.lit(None, pl.Int64).alias("pdu_session_id")
        batches = (rows.filter(procedure="pdu_establish").with_columns(hidden) for rows in batches)
    false = storms.find_incidents(batches).filter(kind="subscriber")
    print(f"{len(false)} false incidents in {spells:,} spells")
    # The short run is too short to resolve the budget, and catches only a gross fault.
    assert len(false) <= max(1, spells * SUBSCRIBERS_PER_SPELL / 100_000)


def test_other_cores_accuse_only_those_that_loop(shared):
    accused = {}
    for capture in sorted((shared / "core-public").glob("[!c]*/*cap*")):
        if offences := set(storms.detect(capture).filter(kind="subscriber")["behaviour"]):
            accused[capture.parent.name] = offences
    assert accused == LOOPS_IN_PUBLIC
