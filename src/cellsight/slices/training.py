"""Fits models, and scores them on recordings that they never saw."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from cellsight.errors import InputError
from cellsight.learning import Estimator, Model
from cellsight.learning.cores import for_each
from cellsight.learning.splits import by_group
from cellsight.slices.examples import Examples, collect_examples, simulated_recordings
from cellsight.slices.fitting import best_temperature, cooled, feature_ranges, fit, usable
from cellsight.slices.recordings import Recording
from cellsight.slices.scoring import Tally
from cellsight.slices.verdicts import CLASSES

FOLDS = 5
SIMULATED_RUNS = 150

_log = logging.getLogger(__name__)


class Training:
    """The examples from some recordings, and the models that can be fitted on them."""

    def __init__(
        self, recordings: Sequence[Recording], method: str, simulated_runs: int, seed: int
    ) -> None:
        self._method, self._seed = method, seed
        examples = collect_examples(recordings, method, seed)
        self._simulated_runs = simulated_runs if examples.keys() & {"payload", "blocks"} else 0
        groups = {group for rows in examples.values() for group in rows["group"].unique()}
        self._recordings = [recording for recording in recordings if recording.group in groups]
        if self._simulated_runs:
            _log.info("Simulating %d other cells to train on too.", simulated_runs)
            more = collect_examples(simulated_recordings(simulated_runs, seed), method, seed)
            for basis in examples.keys() & more.keys():
                examples[basis] = pl.concat([examples[basis], more[basis]])
        self._examples = examples
        self._temperatures: dict[str, float] = {}

    def hold_out(self, folds: int = FOLDS, classes: Sequence[str] | None = None) -> dict[str, Any]:
        """Score each recording by a model fitted on others. That also calibrates `model`."""
        tally, by_blocks, fitted = Tally(classes), Tally(classes), self.fold_models(folds)
        for groups, model in fitted:
            for recording in (r for r in self._recordings if r.group in groups):
                tally.add(recording, model)
                if {"payload", "blocks"} <= model.estimators.keys():
                    by_blocks.add(recording, model, "blocks")
        protocol = f"whole recordings held out, in {len(fitted)} folds"
        scores = {"protocol": protocol, **tally.scores()}
        return scores | ({"by_block_sizes_alone": by_blocks.scores()} if by_blocks else {})

    def fold_models(self, folds: int) -> list[tuple[list[str], Model]]:
        """For each fold, its groups of recordings and a model that has not seen them."""
        real = pl.concat(
            rows.filter(~pl.col("is_simulated")).select("group", "label").unique()
            for rows in self._examples.values()
        ).sort("group", "label")
        if real["group"].n_unique() < 2:
            raise InputError(
                "input", "holding a recording out takes two labelled recordings or more"
            )
        labels = real.unique()["label"].sort()
        for label in labels.filter(labels.is_unique()) if self._method != "paper" else ():
            _log.warning(
                "%s is in only one recording, so the model that scores it never saw it. "
                "That lowers the held-out scores: label it in a second recording",
                CLASSES[label],
            )
        parts = [test for _, test in by_group(real["group"], folds, self._seed, real["label"])]

        def fit_without(fold: int) -> tuple[list[str], pl.Expr, Examples, dict[str, Estimator]]:
            _log.info("Fitting with part %d of the recordings held out.", fold + 1)
            is_held = pl.col("group").is_in(groups := real["group"].gather(parts[fold]).to_list())
            examples = {basis: rows.filter(~is_held) for basis, rows in self._examples.items()}
            return groups, is_held, examples, self._fit(examples)

        fitted = for_each(fit_without, range(len(parts)), sum(map(len, self._examples.values())))
        if self._method != "paper":
            for basis, rows in self._examples.items():
                tests = [(fits[basis], rows.filter(held)) for _, held, _, fits in fitted]
                self._temperatures[basis] = best_temperature(tests, basis)
        return [(groups, self._assemble(fits, seen, {})) for groups, _, seen, fits in fitted]

    def model(self) -> Model:
        """Fitted on everything, with the scores of `hold_out` where recordings allow one."""
        estimators = self._fit(self._examples)
        try:
            held_out = self.hold_out()
        except InputError as error:
            _log.warning("the model has no held-out score and is not calibrated: %s", error.cause)
            held_out = {}
        return self._assemble(estimators, self._examples, held_out)

    def _fit(self, examples: Examples) -> dict[str, Estimator]:
        return {
            basis: fit(usable(rows, basis), basis, self._seed) for basis, rows in examples.items()
        }

    def _assemble(
        self, estimators: Mapping[str, Estimator], examples: Examples, held_out: dict[str, Any]
    ) -> Model:
        examples = {basis: usable(rows, basis) for basis, rows in examples.items()}
        training_data = {
            "recordings": [r.name for r in self._recordings if not r.is_simulated],
            "simulated_runs": self._simulated_runs,
            "seed": self._seed,
            "rows": {
                basis: {name: (rows["label"] == label).sum() for label, name in enumerate(CLASSES)}
                for basis, rows in examples.items()
            },
        }
        return Model(
            "slices",
            self._method,
            {b: cooled(e, self._temperatures.get(b, 1.0)) for b, e in estimators.items()},
            training_data,
            held_out,
            {
                "temperatures": dict(self._temperatures),
                "ranges": {basis: feature_ranges(rows) for basis, rows in examples.items()},
            },
        )
