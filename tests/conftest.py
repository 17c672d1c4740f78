import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("CELLSIGHT_SHARED", Path(__file__).parents[2] / "shared"))


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    """The folder of full recordings, which are too large to ship or belong to others."""
    if not (SHARED / "data").is_dir():
        missing("the recordings in ../shared")
    return SHARED / "data"


@pytest.fixture(scope="session")
def tshark():
    return shutil.which("tshark") or missing("tshark")


@pytest.fixture(scope="session")
def cellsight():
    """Run the command line as a user does."""

    def run(*arguments, stdin=b""):
        command = [sys.executable, "-m", "cellsight", *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return run
