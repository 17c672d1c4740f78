"""The paper's experiment, under its own split and with whole subscribers or recordings held out."""

import logging
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from operator import methodcaller
from os import cpu_count
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.errors import InputError
from cellsight.learning.metrics import score_classes, score_confusion
from cellsight.learning.splits import by_group
from cellsight.storms.fitting import CLASSES
from cellsight.storms.paper.classifiers import (
    GRIDS,
    PAPERS_CHOICE,
    SELECTIONS,
    Recipe,
    Truth,
    as_arrays,
    data_set,
    is_learnable,
    minute_rows,
    new_classifier,
    rank_features,
    search_parameters,
)
from cellsight.storms.paper.minutes import CLOCKS, FEATURES, NODES
from cellsight.storms.recordings import Recording

FOLDS = 5
LISTED_FALSE_ALARMS = 200

_log = logging.getLogger(__name__)

_PAPERS_BEST = Recipe("bearer", parameters={"n_estimators": 180, "max_depth": 2})
_PRINTED_ROWS = {"xdr": (3580, 6109), "bearer": (3582, 6356), "total": (7162, 12465)}
_PRINTED_BY_INFORMATION = {
    "xdr": ("t_imsi_count", "imsi_amf_entropy", "imsi_upf_entropy"),
    "bearer": ("t_imsi_count", "imsi_amf_entropy", "imsi_gnb_entropy"),
    "total": ("imsi_smf_entropy", "imsi_amf_entropy", "imsi_upf_entropy"),
}
_PRINTED_ACCURACY = {
    ("xdr", "chi-square", "svm"): 0.972,
    ("xdr", "anova", "forest"): 0.9682,
    ("xdr", "mutual-information", "naive-bayes"): 0.9253,
    ("bearer", "chi-square", "svm"): 0.9978,
    ("bearer", "anova", "forest"): 0.9978,
    ("bearer", "mutual-information", "naive-bayes"): 0.9925,
    ("total", "chi-square", "svm"): 0.9876,
    ("total", "anova", "forest"): 0.9876,
    ("total", "mutual-information", "naive-bayes"): 0.8761,
}
# Tables 11 and 12, true class by row. The second prints 2560 where its totals need 3560.
_PRINTED_CONFUSION = {"chosen": [[6920, 242], [70, 12395]], "best": [[3560, 22], [0, 6356]]}


class Validation:
    """One data set under one split. Selection and scaling happen inside each fold."""

    def __init__(self, rows: pl.DataFrame, groups: str | None, seed: int) -> None:
        self.rows = rows
        self.x, self.y = as_arrays(rows)
        self._seed = seed
        folds = by_group(rows[groups] if groups else np.arange(len(rows)), FOLDS, seed, self.y)
        self._folds = list(folds)
        if any(len(set(self.y[train])) < 2 for train, _ in self._folds):
            raise InputError("input", "the study needs sessions of two subscribers of each label")
        self.rankings = cache(self._rank)
        # Different selections often agree on a set of features, which is then fitted once.
        self._predictions: dict[object, NDArray[np.bool_]] = {}

    def _rank(self, selection: str) -> list[list[int]]:
        return [rank_features(self.x[t], self.y[t], selection, self._seed) for t, _ in self._folds]

    def selected(self, selection: str, count: int) -> list[int]:
        """The features that the most folds chose."""
        votes = Counter(c for ranking in self.rankings(selection) for c in ranking[:count])
        return sorted(column for column, _ in votes.most_common(count))

    def predict(self, recipe: Recipe) -> Truth:
        predicted = np.zeros_like(self.y)
        for fold, (train, test) in enumerate(self._folds):
            columns = sorted(self.rankings(recipe.selection)[fold][: recipe.features])
            key = (fold, *columns, recipe.classifier, str(recipe.parameters))
            if key not in self._predictions:
                model = new_classifier(recipe.classifier, recipe.parameters or {}, self._seed)
                model.fit(self.x[train][:, columns], self.y[train])
                self._predictions[key] = model.predict(self.x[test][:, columns])
            predicted[test] = self._predictions[key]
        return predicted

    def score(self, recipe: Recipe) -> dict[str, Any]:
        return score_classes(self.y, self.predict(recipe), CLASSES)

    def baselines(self) -> dict[str, Any]:
        """Always the commoner class; and the best limit on a subscriber's sessions in a minute."""
        counts = self.x[:, FEATURES.index("t_imsi_count")]
        majority, limited = np.zeros_like(self.y), np.zeros_like(self.y)
        for train, test in self._folds:
            limits = np.unique(counts[train])
            hits = [((counts[train] >= limit) == self.y[train]).sum() for limit in limits]
            limited[test] = counts[test] >= limits[np.argmax(hits)]
            majority[test] = self.y[train].mean() > 0.5
        return {
            "majority": score_classes(self.y, majority, CLASSES),
            "threshold": score_classes(self.y, limited, CLASSES),
        }


def run_study(recordings: list[Recording], seed: int) -> dict[str, Any]:
    rows = pl.concat(
        minute_rows(recording.read()).with_columns(recording=pl.lit(recording.name))
        for recording in recordings
    )
    # Recordings can be held out only if each class is in more than one of them.
    spread = rows.group_by("is_storm").agg(pl.n_unique("recording"))["recording"]
    groups = "recording" if (spread > 1).all() else "subscriber"
    sets = {name: data_set(rows, name) for name in CLOCKS}
    if not is_learnable(sets["bearer"]):
        del sets["bearer"]
    # scikit-learn swaps the process's warning filters in each thread, and then warns of that.
    with warnings.catch_warnings(record=True), ThreadPoolExecutor(cpu_count()) as pool:
        shuffled = {name: Validation(part, None, seed) for name, part in sets.items()}
        held_out = {name: Validation(part, groups, seed) for name, part in sets.items()}

        # First, or threads that need the same ranking would each make it.
        for selection in SELECTIONS:
            splits = [*shuffled.values(), *held_out.values()]
            list(pool.map(methodcaller("rankings", selection), splits))

        def tune(choice: tuple[str, str, str]) -> dict[str, Any]:
            name, selection, classifier = choice
            data = shuffled[name]
            columns = data.selected(selection, PAPERS_CHOICE.features)
            parameters = search_parameters(data.x[:, columns], data.y, classifier, seed)
            recipe = Recipe(name, selection, PAPERS_CHOICE.features, classifier, parameters)
            counts = range(2, len(FEATURES) + 1)
            return asdict(recipe) | {
                "printed": {"accuracy": _PRINTED_ACCURACY.get(choice)},
                "paper_split": data.score(recipe),
                "held_out": held_out[name].score(recipe),
                "accuracy_by_features": {
                    count: data.score(replace(recipe, features=count))["accuracy"]
                    for count in counts
                },
            }

        choices = list(product(sets, SELECTIONS, GRIDS))
        grid = []
        for tuned in pool.map(tune, choices):
            grid.append(tuned)
            if len(grid) % len(GRIDS) == 0:
                _log.info("Tuned and scored %s of %s classifiers.", len(grid), len(choices))

    best = _PAPERS_BEST if "bearer" in sets else replace(_PAPERS_BEST, dataset="xdr")
    return {
        "recordings": [recording.name for recording in recordings],
        "simulated": [recording.name for recording in recordings if recording.is_simulated],
        "held_out_by": groups,
        "data_sets": {
            name: {
                "normal": int((~data.y).sum()),
                "storm": int(data.y.sum()),
                "printed": dict(zip(CLASSES, _PRINTED_ROWS[name], strict=True)),
                "printed_selected": {
                    "chi-square": ["t_mean_time", "t_var_time", "t_imsi_count", "total_count"],
                    "anova": ["t_mean_time", *(f"imsi_{node}_entropy" for node in NODES[1:])],
                    "mutual-information": ["t_mean_time", *_PRINTED_BY_INFORMATION[name]],
                },
                "selected": {s: [FEATURES[c] for c in data.selected(s, 4)] for s in SELECTIONS},
            }
            for name, data in shuffled.items()
        },
        "grid": grid,
        **{
            title: asdict(recipe)
            | {
                "printed": score_confusion(np.array(_PRINTED_CONFUSION[title]), CLASSES),
                "paper_split": shuffled[recipe.dataset].score(recipe),
                "held_out": held_out[recipe.dataset].score(recipe),
            }
            for title, recipe in (("chosen", PAPERS_CHOICE), ("best", best))
        },
        "baselines": {
            "paper_split": shuffled["total"].baselines(),
            "held_out": held_out["total"].baselines(),
        },
        "false_alarms": _false_alarms(shuffled[best.dataset], best),
    }


def _false_alarms(data: Validation, recipe: Recipe) -> list[dict[str, Any]]:
    return (
        data.rows.filter(data.predict(recipe) & ~data.y)
        .head(LISTED_FALSE_ALARMS)
        .select(
            "recording",
            "subscriber",
            *(f"{node}_ip" for node in NODES),
            pl.from_epoch("began", "us").dt.to_string("%FT%T%.6fZ").alias("time"),
            "t_imsi_count",
            "t_mean_time",
        )
        .to_dicts()
    )
