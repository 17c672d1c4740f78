"""The models in force: where they came from, how well they did, and what they look at."""

from typing import Any

import numpy as np
from fastapi import APIRouter

from cellsight.learning import Estimator, Model
from cellsight.learning.forest import LEAF, Forest
from cellsight.live.models import SHELVES
from cellsight.server.api.fields import Shape
from cellsight.server.site import Here

router = APIRouter(tags=["Models"])


class ModelCard(Shape):
    job: str
    method: str
    is_bundled: bool
    threshold: float | None
    training_data: dict[str, Any]
    held_out: dict[str, Any]
    """Scores, with the protocol and a confusion matrix whose rows are the true classes."""
    importances: dict[str, dict[str, float]]
    """For each set of trees in the model, each feature's share of the splits, largest first."""


@router.get("/models")
def models(site: Here) -> list[ModelCard]:
    """The model in force for each job."""
    site.models.refresh()
    return [_card(site.models[job]) for job in SHELVES]


def _card(model: Model) -> ModelCard:
    return ModelCard(
        job=model.job,
        method=model.method,
        is_bundled=model is SHELVES[model.job].load(None, model.method),
        threshold=model.metadata.get("threshold"),
        training_data=dict(model.training_data),
        held_out=dict(model.held_out),
        importances={
            name: shares for name, it in model.estimators.items() if (shares := _split_shares(it))
        },
    )


def _split_shares(estimator: Estimator) -> dict[str, float]:
    if not isinstance(trees := estimator.scorer, Forest):
        return {}
    splits = np.bincount(trees.feature[trees.feature != LEAF])
    order = np.argsort(-splits, kind="stable")
    return {estimator.features[n]: splits[n] / splits.sum() for n in order if splits[n]}
