import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from cellsight.demo import CAPTURE, LOG
from cellsight.demo.live import ASSIGNED
from cellsight.live import watch
from cellsight.server.running import serving
from cellsight.settings import load_settings

TOKEN = "a-token-for-tests"


@contextmanager
def served(data, server=None, **settings):
    """The real server on a free loopback port, and an HTTP/2 client that holds its token."""
    server = {"port": 0, **(server or {})}
    with (
        serving(load_settings(data=data, token=TOKEN, server=server, **settings)) as url,
        httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            http1=False,
            http2=True,
            trust_env=False,
            timeout=120,
        ) as client,
    ):
        yield client


@pytest.fixture
def serve():
    """`serve(folder, **settings)` gives a client. The server stops when the test ends."""
    with ExitStack() as stack:
        yield lambda data, **settings: stack.enter_context(served(data, **settings))


@pytest.fixture
def tls(tmp_path):
    """The server's settings for a new certificate that names the loopback address."""
    tls = {"certificate": str(tmp_path / "own.pem"), "key": str(tmp_path / "own.key")}
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=nf -addext"
    files = ["-out", tls["certificate"], "-keyout", tls["key"]]
    subprocess.check_output([*command.split(), "subjectAltName=IP:127.0.0.1", *files])
    return tls


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    """The demo's recordings after `watch`: a storm of 15, and a UE that misuses its slice."""
    folder = tmp_path_factory.mktemp("watched")
    watch(CAPTURE, LOG, data=folder, assigned=ASSIGNED, exit_at_end=True)
    return folder


@pytest.fixture
def data(watched, tmp_path):
    """A copy of that, to change."""
    return shutil.copytree(watched, tmp_path / "data")
