"""The signalling paper's grid in plain scikit-learn: `storm_study XDR.csv GRID.json OUT.json`.

The work is that of `cellsight storms study`: for each data set, selection and classifier, a search
of GRID on a sample, five shuffled folds for each number of features, and five by subscriber.
"""

import json
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
from sklearn import feature_selection, model_selection
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.peers.storm_minutes import ROW, all_features, read_xdr

SELECTIONS = {
    "chi-square": feature_selection.chi2,
    "anova": feature_selection.f_classif,
    "mutual-information": partial(feature_selection.mutual_info_classif, random_state=0),
}
CLASSIFIERS = {
    "naive-bayes": GaussianNB,
    "svm": SVC,
    "forest": partial(RandomForestClassifier, random_state=0),
}


def data_set(table: pd.DataFrame, clock: str) -> pd.DataFrame:
    records = table.assign(is_storm=lambda it: it["label"] == "storm")
    return all_features(records, clock).join(records.groupby(ROW)["is_storm"].any())


def cheapest_good_one(rows: int, results: dict) -> int:
    scores = results["mean_test_score"]
    error = (scores.max() * (1 - scores.max()) / rows) ** 0.5
    return (scores >= scores.max() - error).argmax()


def study(rows: pd.DataFrame, selection: str, classifier: str, search: dict) -> dict:
    x, y = rows.drop(columns="is_storm").to_numpy(), rows["is_storm"].to_numpy()
    select = feature_selection.SelectKBest(SELECTIONS[selection], k=4)
    grid = [{name: [value] for name, value in it.items()} for it in search["grids"][classifier]]
    sample = pd.Series(y).sample(min(len(y), search["rows"]), random_state=0).index
    scaled = StandardScaler().fit_transform(select.fit_transform(x, y))
    choose = partial(cheapest_good_one, len(sample))
    tuning = model_selection.GridSearchCV(
        CLASSIFIERS[classifier](), grid, cv=3, refit=choose, n_jobs=-1
    )
    model = make_pipeline(
        select, StandardScaler(), tuning.fit(scaled[sample], y[sample]).best_estimator_
    )
    held_out = model_selection.cross_val_score(
        model,
        x,
        y,
        groups=rows.index.get_level_values("imsi"),
        cv=model_selection.GroupKFold(),
        n_jobs=-1,
    )
    folds = model_selection.StratifiedKFold(shuffle=True, random_state=0)
    counts = {"selectkbest__k": range(2, 16)}
    curve = model_selection.GridSearchCV(model, counts, cv=folds, refit=False, n_jobs=-1).fit(x, y)
    by_features = curve.cv_results_["mean_test_score"]
    return {"held_out": held_out.mean(), "accuracy_by_features": by_features.tolist()}


def main(table: str, search: str, out: str) -> None:
    # A feature that never varies has no statistic.
    warnings.simplefilter("ignore")
    records, grids = read_xdr(table), json.loads(Path(search).read_text())
    sets = {"xdr": data_set(records, "time"), "bearer": data_set(records, "bearer_time")}
    sets["total"] = pd.concat(sets.values())
    results = [
        study(rows, selection, classifier, grids)
        for rows, selection, classifier in product(sets.values(), SELECTIONS, CLASSIFIERS)
    ]
    Path(out).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
