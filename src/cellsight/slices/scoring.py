"""How well verdicts match labels, added up over recordings in bounded memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from cellsight.learning import Model
from cellsight.learning.metrics import score_confusion
from cellsight.radio.records import SLICE
from cellsight.slices.bases import describe
from cellsight.slices.recordings import IS_LABELLED, DataRecords, Recording
from cellsight.slices.simulation import IS_SIMULATED
from cellsight.slices.ues import ue_keys
from cellsight.slices.verdicts import CLASSES, Judge
from cellsight.slices.windows import IDLE_AFTER_US

ANSWERS = tuple(SLICE.categories)
_CONFIDENCE_BINS = 10
_SUSTAINED_US = 1_000_000
"""A shorter flow is not timed: it may end before any verdict on it matters."""
_DAY_US = 86_400e6


class Tally:
    """Scores the labelled data records of recordings. `idle` on one of them is an error."""

    def __init__(self, classes: Sequence[str] | None = None) -> None:
        self._classes = classes
        self._simulated: set[str] = set()
        self._counts: list[pl.DataFrame] = []
        self._spells: list[pl.DataFrame] = []
        """Runs of one UE's data records with the same label and verdict."""

    def __bool__(self) -> bool:
        return any(map(len, self._counts))

    def add(self, recording: Recording, model: Model, basis: str | None = None) -> None:
        judge, data = Judge(model, self._classes), DataRecords()
        for described in describe(recording.batches(), basis or judge.basis):
            records = described.records
            if records.head(1).select(IS_SIMULATED.any()).item():
                self._simulated.add(recording.name)
            judged = (
                judge.judge(described)
                .with_columns(
                    pl.col("time").to_physical(),
                    records["label"],
                    ue=ue_keys(records),
                    recording=pl.lit(recording.name),
                )
                .filter(data.among(records), IS_LABELLED)
            )
            confidence = pl.col("confidence").cast(pl.Float64)
            level = (confidence * _CONFIDENCE_BINS).ceil().alias("level")
            self._counts.append(
                judged.group_by("recording", "label", "slice", level).agg(
                    pl.len().cast(pl.Int64), confidence.sum(), pl.col("unfamiliar").sum()
                )
            )
            self._spells.append(_spells(judged))

    def scores(self) -> dict[str, Any]:
        counts = pl.concat(self._counts)
        by_recording = counts.partition_by("recording", as_dict=True)
        spells = pl.concat(self._spells)
        return {
            **_accuracy(counts),
            "calibration_error": _calibration_error(counts),
            "unfamiliar_share": float(counts["unfamiliar"].sum()) / int(counts["len"].sum()),
            **_timing(spells),
            "simulated": sorted(self._simulated),
            "recordings": {
                str(name): {
                    key: value
                    for key, value in _accuracy(part).items()
                    if key in ("rows", "balanced_accuracy")
                }
                for (name,), part in by_recording.items()
            },
        }


def _spells(judged: pl.DataFrame) -> pl.DataFrame:
    is_after_silence = (pl.col("time").diff().abs() > IDLE_AFTER_US).fill_null(False)
    spell = pl.struct("ue", "label", "slice", is_after_silence.cum_sum()).rle_id().alias("spell")
    return (
        judged.sort("ue", maintain_order=True)
        .group_by(spell, maintain_order=True)
        .agg(
            pl.col("recording", "ue", "label", "slice").first(),
            first=pl.col("time").first(),
            last=pl.col("time").last(),
        )
    )


def _accuracy(counts: pl.DataFrame) -> dict[str, Any]:
    confusion = np.zeros((len(ANSWERS),) * 2, np.int64)
    cells = tuple(counts[name].to_physical().to_numpy() for name in ("label", "slice"))
    np.add.at(confusion, cells, counts["len"].to_numpy())
    scores = score_confusion(confusion, ANSWERS)
    recalls = [scores["classes"][name]["recall"] for name in ("URLLC", "eMBB")]
    return scores | {"two_class_balanced_accuracy": None if None in recalls else sum(recalls) / 2}


def _calibration_error(counts: pl.DataFrame) -> float:
    """The mean gap between confidence and accuracy, over ten levels, with classes weighed alike."""
    records = pl.col("len").sum().over("label")
    excess = (pl.col("confidence") - pl.col("len") * (pl.col("label") == pl.col("slice"))) / records
    levels = counts.select("level", excess.alias("excess")).group_by("level").sum()
    # Rounded, because the last digits depend on the order in which Polars adds.
    return round(float(levels["excess"].abs().sum()) / counts["label"].n_unique(), 6)


def _timing(spells: pl.DataFrame) -> dict[str, Any]:
    """A flow starts where a UE's label changes or its data resumes after 5 s."""
    is_right = pl.col("label") == pl.col("slice")
    is_after_silence = (pl.col("first") - pl.col("last").shift()).abs() > IDLE_AFTER_US
    flow = pl.struct("recording", "ue", "label", is_after_silence.fill_null(False).cum_sum())
    flows = (
        spells.sort("recording", "ue", maintain_order=True)
        .group_by(flow.rle_id().alias("flow"))
        .agg(
            pl.col("label").first(),
            length=pl.col("last").max() - pl.col("first").min(),
            delay_ms=(pl.col("first").filter(is_right).min() - pl.col("first").min()) / 1000,
            lapses=(~is_right & is_right.shift(fill_value=False)).sum(),
        )
    )
    sustained = flows.filter(pl.col("length") >= _SUSTAINED_US)
    delays = {name: sustained.filter(label=name)["delay_ms"] for name in CLASSES}
    days = int(flows["length"].sum()) / _DAY_US
    return {
        "onset_delay_ms": {
            name: {
                "flows": len(delay),
                "never_seen": delay.null_count(),
                "median": delay.median(),
                "max": delay.max(),
            }
            for name, delay in delays.items()
            if len(delay)
        },
        "false_changes_per_ue_day": int(flows["lapses"].sum()) / days if days else None,
    }
