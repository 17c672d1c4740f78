import pytest

from cellsight import storms
from cellsight.demo import CAPTURE


@pytest.fixture(scope="session")
def incidents():
    """A coordinated storm and its offenders."""
    return storms.detect(CAPTURE)
