import numpy as np
import pytest
from sklearn import metrics

from cellsight.learning.metrics import score_classes

CLASSES = ["URLLC", "eMBB", "mMTC"]


def test_figures_match_scikit_learn():
    truth, predicted = np.random.default_rng(0).choice(CLASSES, (2, 500), p=[0.7, 0.2, 0.1])
    scores = score_classes(truth, predicted, CLASSES)
    report = metrics.classification_report(truth, predicted, output_dict=True)
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert scores["accuracy"] == pytest.approx(report["accuracy"])
    assert scores["balanced_accuracy"] == pytest.approx(report["macro avg"]["recall"])
    for name in CLASSES:
        assert [*scores["classes"][name].values()] == pytest.approx([*report[name].values()])


def test_a_class_that_never_occurs_has_no_recall():
    scores = score_classes([0, 0, 1, 1], [0, 2, 1, 1], CLASSES)
    assert scores["balanced_accuracy"] == 0.75
    assert scores["classes"]["mMTC"]["recall"] is None


def test_an_unknown_label_is_refused():
    with pytest.raises(ValueError, match="none of"):
        score_classes([0, 1], [0, 3], CLASSES)
