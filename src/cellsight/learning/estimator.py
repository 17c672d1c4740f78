"""A fitted classifier with the names of its features and classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellsight.learning.conversion import Scorer, convert, scaling_of
from cellsight.learning.forest import Forest
from cellsight.learning.sweeping import Floats


@dataclass(frozen=True, eq=False)
class Estimator:
    """Scores a frame that holds `features`, or a (rows, features) matrix in their order.

    Trees are quickest on Float32 columns, or on a single-precision matrix held by column.
    """

    features: tuple[str, ...]
    classes: tuple[str, ...]
    scorer: Scorer
    scaling: NDArray[np.float64] | None = None
    """Two rows: what is subtracted from each feature, and what it is then divided by."""

    def __post_init__(self) -> None:
        for names in self.features, self.classes:
            if not names or len(set(names)) < len(names):
                raise ValueError("its features and classes must each have a name of their own")
        self.scorer.check(len(self.features), len(self.classes))
        scaling = self.scaling
        if scaling is not None and (scaling.shape != (2, len(self.features)) or 0 in scaling[1]):
            raise ValueError("its scaling does not match its features")

    @classmethod
    def from_fitted(cls, fitted: Any, features: Sequence[str], classes: Sequence[str]) -> Self:
        """From LightGBM, a scikit-learn forest, GaussianNB or an RBF SVC, bare or in a Pipeline
        behind one scaler. `classes` names the labels that it was fitted on, in their sorted order.
        """
        *scalers, (_, final) = getattr(fitted, "steps", [("", fitted)])
        if len(scalers) > 1:
            raise ValueError("a pipeline may hold one scaler and one classifier")
        scaling = scaling_of(scalers[0][1]) if scalers else None
        return cls(tuple(features), tuple(classes), convert(final), scaling)

    def probabilities(self, rows: pl.DataFrame | Floats) -> Floats:
        """(rows, classes). A row's result does not depend on the rows beside it."""
        return self.scorer.probabilities(self._matrix(rows))

    def contributions(self, rows: pl.DataFrame | Floats) -> Floats:
        """(rows, classes, features), for trees alone: see `Forest.contributions`."""
        if not isinstance(self.scorer, Forest):
            raise TypeError("only trees have per-feature contributions")
        return self.scorer.contributions(self._matrix(rows))

    def _matrix(self, rows: pl.DataFrame | Floats) -> Floats:
        if isinstance(rows, pl.DataFrame):
            is_single = isinstance(self.scorer, Forest) and self.scaling is None
            columns = np.empty((len(self.features), len(rows)), "f4" if is_single else "f8")
            for column, name in zip(columns, self.features, strict=True):
                column[:] = rows.get_column(name).to_numpy()
            rows = columns.T
        if rows.shape[1:] != (len(self.features),):
            raise ValueError(f"expected {len(self.features)} features, not the shape {rows.shape}")
        return rows if self.scaling is None else (rows - self.scaling[0]) / self.scaling[1]
