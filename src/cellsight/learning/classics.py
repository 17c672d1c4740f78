"""The storm paper's other two classifiers, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cellsight.learning.forest import logistic, softmax
from cellsight.learning.sweeping import Floats

_KERNEL_CELLS = 1 << 20
"""Rows times support vectors worked on at once: 8 MB."""


@dataclass(frozen=True, eq=False)
class NaiveBayes:
    """Gaussian naive Bayes. `mean` and `variance` are (classes, features)."""

    prior: NDArray[np.float64]
    mean: NDArray[np.float64]
    variance: NDArray[np.float64]

    def check(self, features: int, classes: int) -> None:
        shapes = (self.prior.shape, self.mean.shape, self.variance.shape)
        if shapes != ((classes,), (classes, features), (classes, features)):
            raise ValueError("its arrays do not match its features and classes")
        if (self.variance <= 0).any() or (self.prior <= 0).any():
            raise ValueError("a variance or a prior is not positive")

    def probabilities(self, rows: Floats) -> Floats:
        base = np.log(self.prior) - 0.5 * np.log(self.variance).sum(axis=1)
        distances = [
            (rows - mean) ** 2 @ (0.5 / variance)
            for mean, variance in zip(self.mean, self.variance, strict=True)
        ]
        return softmax(base[:, None] - np.array(distances))


@dataclass(frozen=True, eq=False)
class SupportVectors:
    """A two-class SVM with an RBF kernel.

    Its "probability" is the logistic of the decision value: 0.5 on the boundary, not calibrated.
    """

    vectors: NDArray[np.float64]
    weight: NDArray[np.float64]
    intercept: NDArray[np.float64]
    gamma: NDArray[np.float64]

    def check(self, features: int, classes: int) -> None:
        count = self.weight.size
        shapes = (self.vectors.shape, self.weight.shape, self.intercept.shape, self.gamma.shape)
        if classes != 2 or not count or shapes != ((count, features), (count,), (), ()):
            raise ValueError("its arrays do not match its features and classes")
        if self.gamma <= 0:
            raise ValueError("its kernel width is not positive")

    def probabilities(self, rows: Floats) -> Floats:
        decision = np.empty(len(rows))
        lengths = (self.vectors**2).sum(axis=1)
        step = max(1, _KERNEL_CELLS // len(lengths))
        for start in range(0, len(rows), step):
            part = rows[start : start + step].astype(np.float64)
            distances = (part**2).sum(axis=1)[:, None] - 2 * part @ self.vectors.T + lengths
            decision[start : start + step] = np.exp(-self.gamma * distances) @ self.weight
        return logistic(decision + self.intercept)
