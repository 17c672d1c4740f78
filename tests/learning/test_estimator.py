import lightgbm
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from cellsight.learning import Estimator

FEATURES = ["continuous", "few_values", "often_missing", "huge", "noise"]
SEEDS = st.integers(0, 2**16)
ROW_COUNTS = st.sampled_from([1, 7, 100, 257, 700])


def examples(seed, classes, count=2400):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, len(FEATURES))).astype(np.float32)
    signal = rows[:, :4].sum(axis=1) + random.normal(size=count)
    rows[:, 1] = rows[:, 1].round()
    rows[random.random(count) < np.where(signal > 0, 0.4, 0.1), 2] = np.nan
    rows[:, 3] *= 1e12
    return rows, signal.argsort().argsort() * classes // count


def convert(fitted, classes):
    return Estimator.from_fitted(fitted, FEATURES, "abc"[:classes])


def awkward_rows(seed, estimator, count):
    """Values on each threshold and on either side of it, zeros and missing values."""
    random, trees = np.random.default_rng(seed), estimator.scorer
    columns = []
    for feature in range(len(FEATURES)):
        on = trees.threshold[(trees.feature == feature) & (np.abs(trees.threshold) < 1e30)]
        beside = [np.nextafter(on, np.float32(side)) for side in (-np.inf, np.inf)]
        values = random.choice(np.concatenate([on, *beside, [0, 1e-35, -1e-35]]), count)
        columns.append(np.where(random.random(count) < 0.1, np.nan, values))
    return np.array(columns, np.float32).T


def boosted(seed, classes, leaves, **more):
    goal = {"objective": "multiclass", "num_class": 3} if classes > 2 else {"objective": "binary"}
    options = {"num_leaves": leaves, "min_data_in_leaf": 1, "num_threads": 1, "verbose": -1}
    return lightgbm.train(goal | options | more, lightgbm.Dataset(*examples(seed, classes)), 5)


@given(SEEDS, st.sampled_from([2, 3]), st.sampled_from([2, 31, 100, 1100]), ROW_COUNTS)
def test_scores_are_lightgbms_own(seed, classes, leaves, count):
    booster = boosted(seed, classes, leaves, sigmoid=1 + seed % 2)
    estimator = convert(booster, classes)
    rows = awkward_rows(seed, estimator, count)
    expected = booster.predict(rows, num_threads=1).reshape(count, -1)
    found = estimator.probabilities(rows)
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=1e-12)
    np.testing.assert_allclose(found.sum(axis=1), 1)


@given(
    SEEDS,
    st.sampled_from([2, 3]),
    st.sampled_from([RandomForestClassifier, ExtraTreesClassifier]),
    st.sampled_from([{"max_depth": 2}, {"max_leaf_nodes": 90}, {}, {"min_samples_split": 9999}]),
    ROW_COUNTS,
)
def test_scores_are_scikit_learns_own(seed, classes, kind, size, count):
    forest = kind(4, random_state=seed, **size).fit(*examples(seed, classes))
    estimator = convert(forest, classes)
    rows = awkward_rows(seed, estimator, count)
    expected = forest.predict_proba(rows)
    np.testing.assert_allclose(estimator.probabilities(rows), expected, atol=1e-12)


@settings(max_examples=10)
@given(SEEDS, st.lists(st.integers(0, 600), max_size=8))
def test_scores_do_not_depend_on_batches_or_layout(seed, cuts):
    estimator = convert(boosted(seed, 3, 31), 3)
    rows = awkward_rows(seed, estimator, 600)
    frames = [pl.DataFrame(part, FEATURES, orient="row") for part in np.split(rows, sorted(cuts))]
    parts = [estimator.probabilities(frame[FEATURES[::-1]].fill_nan(None)) for frame in frames]
    assert np.array_equal(np.vstack(parts), estimator.probabilities(rows.copy("C")))


def test_contributions_add_up_to_the_score():
    estimator = convert(boosted(1, 2, 31), 2)
    rows, _ = examples(2, 2)
    contributions = estimator.contributions(rows)
    base = logit(estimator.probabilities(rows)) - contributions.sum(axis=2)
    assert np.ptp(base, axis=0).max() < 1e-9
    assert FEATURES[np.abs(contributions[:, 1]).mean(axis=0).argmin()] == "noise"


@pytest.mark.parametrize("fit", [RandomForestClassifier(3), lightgbm.LGBMClassifier(verbose=-1)])
def test_the_deciding_feature_gets_the_credit(fit):
    labels = np.arange(300) % 3
    rows = np.zeros((300, 5), np.float32)
    rows[:, 3] = labels
    contributions = convert(fit.set_params(n_jobs=1).fit(rows, labels), 3).contributions(rows)
    assert np.array_equal(contributions[:, :, 3].argmax(axis=1), labels)
    assert not np.delete(contributions, 3, axis=2).any()


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_scaled_classifiers_match_scikit_learn(scaler):
    rows, labels = examples(3, 2, 400)
    rows = np.nan_to_num(rows).astype(np.float64)
    for final in GaussianNB(), RandomForestClassifier(3, max_depth=3, random_state=0):
        fitted = make_pipeline(scaler(), final).fit(rows, labels)
        np.testing.assert_allclose(
            convert(fitted, 2).probabilities(rows), fitted.predict_proba(rows), atol=1e-9
        )
    svm = make_pipeline(scaler(), SVC()).fit(rows, labels)
    decision = logit(convert(svm, 2).probabilities(rows)[:, 1])
    np.testing.assert_allclose(decision, svm.decision_function(rows), atol=1e-8)


@pytest.mark.parametrize("setting", ["zero_as_missing", "linear_tree"])
def test_what_cannot_be_scored_alike_is_refused(setting):
    with pytest.raises(ValueError, match="not stored"):
        convert(boosted(0, 2, 8, **{setting: True}), 2)


def test_a_matrix_of_another_width_is_refused():
    with pytest.raises(ValueError, match="expected 5 features"):
        convert(boosted(0, 2, 8), 2).probabilities(np.zeros((3, 4)))


def test_a_feature_with_more_thresholds_than_a_byte_counts():
    chance = np.random.default_rng(0)
    rows = chance.random((4000, 2), np.float32)
    forest = RandomForestClassifier(30, max_leaf_nodes=256, random_state=0)
    forest.fit(rows[:3000], chance.integers(0, 2, 3000))
    assert max(tree.get_n_leaves() for tree in forest.estimators_) == 256
    found = Estimator.from_fitted(forest, "xy", "ab").probabilities(rows)
    np.testing.assert_allclose(found, forest.predict_proba(rows), atol=1e-9)
