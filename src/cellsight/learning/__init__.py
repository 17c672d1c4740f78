"""What both jobs share: the scorer, the model file, metrics and splits."""

from cellsight.learning.estimator import Estimator
from cellsight.learning.model import Model

__all__ = ["Estimator", "Model"]
