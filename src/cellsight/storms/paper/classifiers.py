"""The paper's choices: a data set, a way to select features, how many, and a classifier."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.errors import InputError
from cellsight.learning import Estimator
from cellsight.storms.events import to_events
from cellsight.storms.fitting import CLASSES
from cellsight.storms.paper.minutes import CLOCKS, FEATURES, NEEDED, minute_features, to_records

Matrix = NDArray[np.float64]
Truth = NDArray[np.bool_]

SELECTIONS = ("chi-square", "anova", "mutual-information")

GRIDS: dict[str, list[dict[str, Any]]] = {
    "naive-bayes": [{"var_smoothing": value} for value in (1e-9, 1e-5, 1e-4, 1e-2)],
    "svm": [{"C": c, "gamma": gamma} for gamma in (0.1, 0.01, 0.001) for c in (1000, 10, 0.1)],
    "forest": [{"n_estimators": n, "max_depth": depth} for n in (10, 180) for depth in (2, 4)],
}
"""Every value in the paper's Table 10, the cheapest to fit first."""

SEARCH_ROWS = 1500
"""The search sees a sample of this size: a badly tuned SVM takes minutes on a whole data set."""


@dataclass(frozen=True)
class Recipe:
    """By default, the paper's own choice."""

    dataset: str = "total"
    selection: str = "chi-square"
    features: int = 4
    classifier: str = "forest"
    parameters: Mapping[str, Any] | None = field(default=None, hash=False)
    """None to search for them."""

    def __post_init__(self) -> None:
        for option, choices in (
            ("dataset", CLOCKS),
            ("selection", SELECTIONS),
            ("classifier", GRIDS),
        ):
            if (value := getattr(self, option)) not in choices:
                raise InputError(f"--{option}", f"must be one of {', '.join(choices)}, not {value}")
        if not 2 <= self.features <= len(FEATURES):
            raise InputError("--features", f"must be from 2 to {len(FEATURES)}")


PAPERS_CHOICE = Recipe(parameters={"n_estimators": 10, "max_depth": 2})


def minute_rows(procedures: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One labelled recording's feature rows by both clocks, each with its first record."""
    parts: dict[str, list[pl.DataFrame]] = {clock: [] for clock in CLOCKS["total"]}
    for frame in procedures:
        events = to_events(frame).select(NEEDED)
        for clock, records in parts.items():
            records.append(to_records(events, clock))
    sets = []
    for clock, frames in parts.items():
        summed = minute_features(pl.concat(frames))
        firsts = summed.records.select("began", "label", "^.*_ip$")[summed.first_records]
        rows = summed.rows.hstack(firsts)
        sets.append(rows.drop_nulls("label").with_columns(clock=pl.lit(clock)))
    return pl.concat(sets)


def data_set(rows: pl.DataFrame, dataset: str) -> pl.DataFrame:
    return rows.filter(pl.col("clock").is_in(CLOCKS[dataset]))


def is_learnable(rows: pl.DataFrame) -> bool:
    """Whether five folds can each hold both classes."""
    return 5 <= rows["is_storm"].sum() <= len(rows) - 5


def as_arrays(rows: pl.DataFrame) -> tuple[Matrix, Truth]:
    if not is_learnable(rows):
        raise InputError("input", "the paper's method needs five minutes of sessions of each label")
    return rows.select(FEATURES).to_numpy().astype(np.float64), rows["is_storm"].to_numpy()


def rank_features(x: Matrix, y: Truth, selection: str, seed: int) -> list[int]:
    """Columns, the most telling first. They are ranked before they are scaled."""
    from sklearn import feature_selection

    # A feature that never varies has no statistic, and comes last.
    with warnings.catch_warnings(action="ignore"):
        if selection == "mutual-information":
            scores = feature_selection.mutual_info_classif(x, y, random_state=seed)
        else:
            test = (
                feature_selection.chi2 if selection == "chi-square" else feature_selection.f_classif
            )
            scores = test(x, y)[0]
    return list(map(int, np.argsort(-np.nan_to_num(scores, nan=-1), kind="stable")))


def new_classifier(name: str, parameters: Mapping[str, Any], seed: int) -> Any:
    from sklearn import ensemble, naive_bayes, pipeline, preprocessing, svm

    if name == "forest":
        # Scaling moves no split.
        return ensemble.RandomForestClassifier(**parameters, random_state=seed)
    final = svm.SVC(**parameters) if name == "svm" else naive_bayes.GaussianNB(**parameters)
    return pipeline.make_pipeline(preprocessing.StandardScaler(), final)


def search_parameters(x: Matrix, y: Truth, classifier: str, seed: int) -> dict[str, Any]:
    """The first of the grid within a standard error of the best, in three folds of a sample."""
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    order = np.random.default_rng(seed).permutation(len(y))
    sample = np.concatenate(
        [order[y[order] == c][: max(5, int(SEARCH_ROWS * (y == c).mean()))] for c in (False, True)]
    )
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    grid = GRIDS[classifier]
    scores = np.array(
        [
            cross_val_score(
                new_classifier(classifier, p, seed), x[sample], y[sample], cv=folds
            ).mean()
            for p in grid
        ]
    )
    best = scores.max()
    return grid[int(np.argmax(scores >= best - np.sqrt(best * (1 - best) / len(sample))))]


def fit_recipe(
    rows: pl.DataFrame, recipe: Recipe, seed: int
) -> tuple[Estimator, Mapping[str, Any]]:
    """The fitted model, and the parameters that it was given."""
    x, y = as_arrays(data_set(rows, recipe.dataset))
    columns = sorted(rank_features(x, y, recipe.selection, seed)[: recipe.features])
    parameters = recipe.parameters or search_parameters(x[:, columns], y, recipe.classifier, seed)
    fitted = new_classifier(recipe.classifier, parameters, seed).fit(x[:, columns], y)
    return Estimator.from_fitted(fitted, [FEATURES[c] for c in columns], CLASSES), parameters
