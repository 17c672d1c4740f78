import pytest

from cellsight.store import Store
from tests.server.nwdaf.consumer import Nf, Spec, listening


@pytest.fixture(scope="session")
def spec(shared):
    return Spec(shared / "3gpp-openapi")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data", create=True)


@pytest.fixture
def nf(store, serve, spec):
    return Nf(serve(store.database.folder), spec)


@pytest.fixture
def inbox(spec):
    with listening(spec) as inbox:
        yield inbox
