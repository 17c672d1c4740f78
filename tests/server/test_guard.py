import re
import stat

import httpx
import pytest

from cellsight.errors import InputError
from cellsight.server.access import find_token
from cellsight.server.app import create_app
from cellsight.server.running import serving
from cellsight.server.site import Site
from cellsight.settings import load_settings
from cellsight.store import Store
from tests.server.conftest import TOKEN, served

PAGES = ["/", "/incidents", "/slices", "/models", "/block-list", "/upload", "/docs"]
BAN = "/api/bans/001010000000001"


@pytest.fixture(scope="module")
def holder(tmp_path_factory):
    with served(tmp_path_factory.mktemp("empty")) as client:
        yield client


@pytest.fixture
def stranger(holder):
    with httpx.Client(base_url=holder.base_url, trust_env=False) as client:
        yield client


def log_in(client, **form):
    return client.post("/login", data={"token": TOKEN, **form})


def test_every_route_but_health_needs_the_token(stranger, tmp_path):
    app = create_app(Site(load_settings(), Store(tmp_path, create=True)), TOKEN)
    described = [re.sub(r"\{\w+\}", "1", path) for path in app.openapi()["paths"]]
    others = ["/incidents/1", "/subscribers/1", "/static/console.js", "/openapi.json", "/login"]
    others += ["/nnwdaf-analyticsinfo/v1/analytics", "/logout", "/health/", "/nothing"]
    assert len(described) > 15
    for path in {*described, *PAGES, *others} - {"/health"}:
        for method in "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS":
            answer = stranger.request(method, path)
            assert answer.status_code == 401, (method, path)
            assert answer.headers["www-authenticate"].startswith("Bearer")
    assert stranger.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize("header", ["Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN])
def test_only_the_token_will_do(stranger, header):
    assert stranger.get(f"/?token={TOKEN}", headers={"Authorization": header}).status_code == 401


@pytest.mark.parametrize("path", [*PAGES, "/subscribers/001010000000001", "/incidents?q=&since="])
def test_an_empty_folder_has_every_page(holder, path):
    answer = holder.get(path)
    assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")
    assert "script-src 'self';" in answer.headers["content-security-policy"]


def test_a_session_lasts_from_login_to_logout(stranger):
    assert log_in(stranger, token="wrong").status_code == 401
    cookie = log_in(stranger).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    assert stranger.get("/api/bans").status_code == 200
    stranger.post("/logout")
    assert stranger.get("/api/bans", headers={"Cookie": cookie.split(";")[0]}).status_code == 401


@pytest.mark.parametrize(
    ("asked", "given"),
    [("/incidents?q=a", "/incidents?q=a")]
    + [(it, "/") for it in ("//a.example", "/\\a.example", "/\t/a.example", "http://a.example")],
)
def test_login_leads_only_to_this_server(stranger, asked, given):
    assert log_in(stranger, next=asked).headers["location"] == given


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://a.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_cannot_use_a_session(stranger, headers):
    log_in(stranger)
    assert stranger.put(BAN, headers=headers).status_code == 403
    assert stranger.get("/api/bans").json()["bans"] == []


def test_a_name_that_is_not_the_servers_is_refused(stranger):
    log_in(stranger)
    assert stranger.get("/", headers={"Host": "a.example"}).status_code == 400


def test_a_large_body_is_refused_also_without_a_length(holder):
    for content in bytes(2**20 + 1), iter([bytes(2**19)] * 3):
        assert holder.put(BAN, content=content).status_code == 413


def test_a_token_is_made_once_for_the_owners_eyes(tmp_path):
    store, settings = Store(tmp_path, create=True), load_settings()
    token = find_token(settings, store)
    assert len(token) > 40
    assert find_token(settings, store) == token == (tmp_path / "token").read_text().strip()
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600


def test_it_listens_on_loopback_and_says_when_the_port_is_taken(holder, tmp_path):
    assert holder.base_url.host == "127.0.0.1"
    settings = load_settings(data=tmp_path, server={"port": holder.base_url.port})
    with pytest.raises(InputError, match="already in use"), serving(settings):
        pass
