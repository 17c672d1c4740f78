import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

from services import Services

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
        # Whichever test comes first on a new machine would see it.
        done.stderr = re.sub(r".*Compiling for this processor.*\n", "", done.stderr)
        return done

    return run


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="Every recording and 50 fault seeds, not a sample."
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


@pytest.fixture(scope="session")
def servers():
    servers = Services()
    if not (servers.kafka.is_up() and servers.redis.is_up()):
        missing("Kafka and Redis: run `make services`")
    return servers


@pytest.fixture
def cluster(servers, monkeypatch):
    """The address of a new topic. The environment names Redis, and makes rebalances quick."""
    monkeypatch.setenv("CELLSIGHT_CLUSTER__REDIS", servers.redis_url)
    monkeypatch.setenv("CELLSIGHT_CLUSTER__KAFKA_OPTIONS__HEARTBEAT_INTERVAL_MS", "200")
    return f"{servers.kafka_url}/test-{uuid4().hex}"


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or missing("chromium")
    no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[no_names])


@pytest.fixture
def page(chromium):
    """A tab that may reach only this machine. A script error or a try at more fails the test."""
    tab, faults = chromium.new_page(), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
    here = "http://127.0.0.1:", "file:"
    tab.on("request", lambda it: it.url.startswith(here) or faults.append(it.url))
    yield tab
    tab.close()
    assert not faults
