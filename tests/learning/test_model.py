import json
import zipfile
from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from cellsight import InputError
from cellsight.files import archives
from cellsight.learning import Estimator, Model

ROWS = np.random.default_rng(0).normal(size=(80, 2))


@pytest.fixture(scope="module")
def model():
    fits = {
        "forest": RandomForestClassifier(3, max_depth=3, random_state=0),
        "bayes": GaussianNB(),
        "svm": make_pipeline(StandardScaler(), SVC()),
    }
    estimators = {
        name: Estimator.from_fitted(fit.fit(ROWS, ROWS.sum(axis=1) > 0), "xy", ["normal", "storm"])
        for name, fit in fits.items()
    }
    return Model("storms", "paper", estimators, {"runs": ["a"]}, {"accuracy": np.float32(0.5)})


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.model")
    return tmp_path / "m.model"


def rewrite(path, name, change):
    """Change one part, and keep the archive's checksums right."""
    with zipfile.ZipFile(path) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    if name.endswith(".json"):
        parts[name] = json.dumps(change(json.loads(parts[name])))
    else:
        np.save(content := BytesIO(), change(np.load(BytesIO(parts[name]))))
        parts[name] = content.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for part, content in parts.items():
            archive.writestr(part, content)


def test_a_model_reads_back_as_it_was_saved(model, path, tmp_path):
    loaded = Model.load(path, "storms")
    assert (loaded.method, loaded.held_out) == ("paper", {"accuracy": 0.5})
    for name, estimator in model.estimators.items():
        found = loaded.estimators[name].probabilities(ROWS)
        assert np.array_equal(found, estimator.probabilities(ROWS))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.json", lambda d: d | {"format_version": 2}, "has model format 2"),
        ("model.json", lambda d: d | {"job": "slices"}, "is a model for slices, not for storms"),
        ("model.json", lambda d: d | {"metadata": 3}, "in place of a dict"),
        ("model.json", lambda d: {}, "is not a cellsight model"),
        ("0/feature.npy", lambda a: np.where(a < 0, a, a + 2), "a feature that it does not have"),
        ("0/feature.npy", lambda a: a[::-1], "a tree is not whole"),
        ("0/feature.npy", lambda a: a.astype(float), "Cannot cast"),
        ("0/value.npy", lambda a: a[1:], "differ in length"),
        ("0/value.npy", lambda a: a * np.nan, "not finite"),
        ("0/output.npy", lambda a: a - 1, "do not match its classes"),
        ("1/variance.npy", lambda a: a * 0, "not positive"),
        ("2/vectors.npy", lambda a: a[:, :1], "do not match its features"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(path, name, change, cause):
    rewrite(path, name, change)
    with pytest.raises(InputError, match=cause):
        Model.load(path, "storms")


def test_loading_runs_no_code(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    rewrite(path, "0/value.npy", lambda _: np.array([Payload()]))
    with pytest.raises(InputError, match="damaged"):
        Model.load(path, "storms")
    assert not (tmp_path / "ran").exists()


def test_missing_foreign_and_oversized_files(path, monkeypatch):
    with pytest.raises(InputError, match="no such file"):
        Model.load(path.with_name("absent"), "storms")
    with pytest.raises(InputError, match="not a cellsight model"):
        Model.load(__file__, "storms")
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        Model.load(path, "storms")


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_harmless(model, path, position, byte):
    model.save(path)
    content = bytearray(path.read_bytes())
    content[position % len(content)] = byte
    path.write_bytes(content)
    with suppress(InputError):
        for name, estimator in Model.load(path, "storms").estimators.items():
            expected = model.estimators[name].probabilities(ROWS)
            assert np.array_equal(estimator.probabilities(ROWS), expected)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_any_order_of_nodes_that_loads_stays_in_range(model, path, first, second):
    def swap(feature):
        pair = [first % len(feature), second % len(feature)]
        feature[pair] = feature[pair[::-1]]
        return feature

    model.save(path)
    rewrite(path, "0/feature.npy", swap)
    with suppress(InputError):
        forest = Model.load(path, "storms").estimators["forest"]
        # Each node's shares add up to one, so a value from outside the trees would show.
        for rows in ROWS, ROWS[:1]:
            np.testing.assert_allclose(forest.probabilities(rows).sum(axis=1), 1)
