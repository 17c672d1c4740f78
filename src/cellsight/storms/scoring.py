"""How a model's incidents compare with a recording's labels, subscriber by subscriber."""

from collections import Counter
from typing import Any

import polars as pl

from cellsight.learning import Model
from cellsight.learning.metrics import score_classes
from cellsight.storms.fitting import CLASSES, PER_SUBSCRIBER_DAYS
from cellsight.storms.judging.signals import ROTATING_IDENTITIES, WIDE_BOTNET
from cellsight.storms.judging.storms import COORDINATED_STORM
from cellsight.storms.models import run_model
from cellsight.storms.recordings import Recording, Roster

FAST_LOOP_S = 7
"""Loops whose mean period is at most this have a delay figure of their own."""

_GRACE = pl.duration(seconds=180)
"""An alarm this long after a storm's end is still about it: the paper's minutes come late."""

_ATTACKS = (COORDINATED_STORM, ROTATING_IDENTITIES, WIDE_BOTNET)
"""Network incidents that are false in a recording with no offender. An outage has no label."""


class Tally:
    def __init__(self) -> None:
        self._subscribers: list[pl.DataFrame] = []
        self._recordings: list[dict[str, Any]] = []

    def add(self, recording: Recording, model: Model) -> None:
        roster = Roster()
        procedures = roster.following(recording.read())
        incidents = pl.concat(run_model(model, procedures)).sort("detected_at", "id")
        truth = _truth(roster.subscribers(), recording.labels)
        storms = truth.filter(label="storm")
        alarms = incidents.filter(kind="subscriber").select(
            "id",
            "detected_at",
            "last_seen",
            imsi="subscriber",
            period_s=pl.col("evidence").str.json_path_match("$.period_s").cast(pl.Float64),
        )
        hits = alarms.join(storms, on="imsi", maintain_order="left").filter(
            pl.col("last_seen") >= pl.col("start"), pl.col("detected_at") <= pl.col("end") + _GRACE
        )
        judged = alarms.join(truth, on="imsi", how="semi")
        delay = pl.col("detected_at") - pl.col("start")
        delay_s = delay.dt.total_microseconds().clip(0) / 1e6
        first_hits = hits.unique("imsi", keep="first").select("imsi", "period_s", delay_s=delay_s)
        subscribers = (
            truth.sort("label", descending=True, maintain_order=True)
            .unique("imsi", keep="first")
            .join(first_hits, on="imsi", how="left")
            .select(
                "label",
                "behaviour",
                "delay_s",
                "period_s",
                accused=pl.when(pl.col("label") == "storm")
                .then(pl.col("delay_s").is_not_null())
                .otherwise(pl.col("imsi").is_in(alarms["imsi"].implode())),
            )
        )
        self._subscribers.append(subscribers)
        network = incidents.filter(kind="network")["behaviour"].to_list()
        false_attacks = sum(name in _ATTACKS for name in network) if storms.is_empty() else 0
        self._recordings.append(
            {
                "name": recording.name,
                "simulated": recording.is_simulated,
                **_counts(subscribers),
                "subscriber_days": round(roster.subscriber_days(), 2),
                "false_incidents": len(judged) - hits["id"].n_unique() + false_attacks,
                "incidents_of_unlabelled_subscribers": len(alarms) - len(judged),
                "network_incidents": network,
            }
        )

    @property
    def has_labels(self) -> bool:
        return any(map(len, self._subscribers))

    def scores(self) -> dict[str, Any]:
        rows = pl.concat(self._subscribers)
        days = sum(recording["subscriber_days"] for recording in self._recordings)
        false = sum(recording["false_incidents"] for recording in self._recordings)
        by_behaviour = rows.group_by("label", "behaviour").agg(
            subscribers=pl.len(), accused=pl.sum("accused"), median_delay_s=pl.median("delay_s")
        )
        return {
            **_counts(rows),
            "median_delay_s": rows["delay_s"].median(),
            "median_delay_fast_loops_s": rows.filter(pl.col("period_s") <= FAST_LOOP_S)[
                "delay_s"
            ].median(),
            "false_incidents": false,
            "incidents_of_unlabelled_subscribers": sum(
                recording["incidents_of_unlabelled_subscribers"] for recording in self._recordings
            ),
            "subscriber_days": round(days, 2),
            "false_incidents_per_100k_subscriber_days": (
                false * PER_SUBSCRIBER_DAYS / days if days else None
            ),
            "network_incidents": Counter(
                name for recording in self._recordings for name in recording["network_incidents"]
            ),
            **score_classes(rows["label"], rows["accused"], CLASSES),
            "behaviours": by_behaviour.sort("label", "behaviour").to_dicts(),
            "recordings": sorted(self._recordings, key=lambda recording: recording["name"]),
        }


def _truth(seen: pl.DataFrame, labels: pl.DataFrame | None) -> pl.DataFrame:
    """The labels that were given, and the subscribers that were seen without being listed."""
    seen = seen.drop_nulls("label")
    if labels is None or seen.is_empty():
        return seen if labels is None else pl.concat([seen, labels], how="diagonal")
    # A delay cannot count from before the recording began.
    first, last = seen.select(pl.min("start"), pl.max("end")).row(0)
    listed = pl.concat([seen.clear(), labels], how="diagonal").with_columns(
        pl.col("start")
        .fill_null(pl.col("imsi").replace_strict(seen["imsi"], seen["start"], default=None))
        .clip(first),
        pl.col("end").fill_null(last),
    )
    return pl.concat([listed, seen.join(labels, on="imsi", how="anti")])


def _counts(subscribers: pl.DataFrame) -> dict[str, int]:
    offenders, innocents = (subscribers.filter(label=label) for label in ("storm", "normal"))
    return {
        "offenders": len(offenders),
        "caught": int(offenders["accused"].sum()),
        "innocents": len(innocents),
        "accused": int(innocents["accused"].sum()),
    }
