"""From recordings to a model file: fitting, holding out, and calibrating without labels."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from cellsight.errors import InputError
from cellsight.learning import Model
from cellsight.learning.splits import by_group
from cellsight.storms.examples import VIEWS, iter_examples
from cellsight.storms.fitting import PER_SUBSCRIBER_DAYS, Widening, peaks, threshold_for, to_lessons
from cellsight.storms.models import ESTIMATOR, JOB
from cellsight.storms.paper.classifiers import Recipe, fit_recipe, minute_rows
from cellsight.storms.recordings import Recording, Roster
from cellsight.storms.scoring import Tally

FOLDS = 5

FALSE_ALARMS = 0.25
"""The default budget of false incidents in 100,000 subscriber-days."""

_TRUSTED_ALARMS = 3
"""A threshold is lowered only by traffic long enough for its budget to allow this many."""

_log = logging.getLogger(__name__)

Fit = Callable[[list[int]], Model]
"""Fits a model on the recordings with these indices."""


def has_storms(recording: Recording) -> bool:
    if recording.labels is not None:
        return bool((recording.labels["label"] == "storm").any())
    for frame in recording.procedures():
        if "label" not in frame:
            return False
        if (frame["label"] == "storm").any():
            return True
    return False


def _lessons(recording: Recording) -> pl.DataFrame:
    _log.info("Reading %s.", recording.name)
    frames = _Replay(recording)
    return pl.concat(to_lessons(pl.concat(iter_examples(frames, view))) for view in VIEWS)


def default_fit(recordings: list[Recording], false_alarms: float, spells: int, seed: int) -> Fit:
    lessons = list(map(_lessons, recordings))
    widening = Widening.simulate(seed, spells)

    def fit(chosen: list[int]) -> Model:
        estimator, threshold = widening.fit([lessons[n] for n in chosen], false_alarms, seed)
        data = {
            **_described([recordings[n] for n in chosen]),
            "simulated_busy_spells": spells,
            "seed": seed,
        }
        settings = {"threshold": threshold, "false_alarms_per_100k_subscriber_days": false_alarms}
        return Model(JOB, "default", {ESTIMATOR: estimator}, data, {}, settings)

    return fit


class _Replay:
    """A recording to go through once for each view. A small one is read only once."""

    _KEPT_ROWS = 1 << 20

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._kept: list[pl.DataFrame] | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[pl.DataFrame] = []
        rows = 0
        for frame in self._recording.read():
            rows += len(frame)
            kept = [*kept, frame] if rows <= self._KEPT_ROWS else []
            yield frame
        self._kept = kept or None


def paper_fit(recordings: list[Recording], recipe: Recipe, seed: int) -> Fit:
    rows = [minute_rows(recording.read()) for recording in recordings]

    def fit(chosen: list[int]) -> Model:
        estimator, parameters = fit_recipe(pl.concat(rows[n] for n in chosen), recipe, seed)
        data = {**_described([recordings[n] for n in chosen]), "seed": seed}
        settings = {**asdict(recipe), "parameters": parameters, "threshold": 0.5}
        return Model(JOB, "paper", {ESTIMATOR: estimator}, data, {}, settings)

    return fit


def _described(recordings: list[Recording]) -> dict[str, list[str]]:
    return {
        "recordings": [it.name for it in recordings if not it.is_simulated],
        "simulated_recordings": [it.name for it in recordings if it.is_simulated],
    }


def hold_out(recordings: list[Recording], fit: Fit, folds: int, seed: int) -> dict[str, Any]:
    """Scores of each recording under a model that was fitted without it."""
    tally = Tally()
    stormy = [has_storms(recording) for recording in recordings]
    splits = list(by_group(range(len(recordings)), folds, seed, stormy))
    for fold, (train, test) in enumerate(splits, 1):
        _log.info("Fitting and scoring fold %s of %s.", fold, len(splits))
        model = fit(train.tolist())
        for n in test:
            tally.add(recordings[n], model)
    return {"protocol": f"whole recordings held out, in {len(splits)} folds", **tally.scores()}


def calibrate(model: Model, recordings: list[Recording], false_alarms: float) -> Model:
    """The same trees, with the threshold at which this normal traffic keeps to the budget."""
    if model.method != "default":
        raise InputError("input", "has no storm labels, which the paper's method needs")
    estimator, days = model.estimators[ESTIMATOR], 0.0
    highest = pl.DataFrame(schema={"key": pl.UInt64, "hour": pl.Int64, "score": pl.Float64})
    for recording in recordings:
        roster = Roster()
        for examples in iter_examples(roster.following(recording.read()), "everything"):
            both = pl.concat([highest, peaks(estimator, examples)])
            highest = both.group_by("key", "hour").max().top_k(100_000, by="score")
        days += roster.subscriber_days()
    allowed = int(false_alarms * days / PER_SUBSCRIBER_DAYS)
    threshold, before = threshold_for(highest["score"], allowed), model.metadata["threshold"]
    if threshold < before and (allowed < _TRUSTED_ALARMS or not threshold):
        threshold = before
        _log.warning(
            "%s subscriber-days keep to the budget already, but are too few to show that a lower "
            "threshold would: it stays as it was",
            f"{days:,.1f}",
        )
    elif suspects := highest.filter(pl.col("score") > max(before, 0.9999))["key"].n_unique():
        _log.warning(
            "%s subscribers in this traffic look like offenders beyond doubt. If they are, this "
            "model will miss their like: check with `detect`, and label them",
            f"{suspects:,}",
        )
    calibration = {"recordings": [it.name for it in recordings], "subscriber_days": round(days, 2)}
    return replace(
        model,
        training_data={**model.training_data, "calibrated_on": calibration},
        # The scores belonged to the old threshold.
        held_out=model.held_out if threshold == before else {},
        metadata={"threshold": threshold, "false_alarms_per_100k_subscriber_days": false_alarms},
    )
