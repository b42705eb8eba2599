"""Who gets in, without a browser."""

import time

import httpx2
import pytest

from services.console.api import ENDPOINTS
from services.console.logins import FAILURES_RECORDED_PER_MINUTE
from tests.console.support import login_link


@pytest.fixture(scope="module")
def http(bridge):
    login_link(bridge)  # A bridge is healthy before its console listens.
    with httpx2.Client(base_url=f"http://127.0.0.1:{bridge.console_port}", trust_env=False, timeout=60) as client:
        yield client


def log_in(bridge, http, link=""):
    code = (link or login_link(bridge)).partition("#login=")[2]
    response = http.post("/api/login", json={"code": code})
    assert "set-cookie" not in response.headers
    return code, {"authorization": f"Bearer {response.json()['value']}"}


def test_nothing_but_the_page_itself_is_open(bridge, http):
    page = http.get("/")
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    for headers in ({}, {"authorization": f"Bearer {bridge.own_key}"}):
        assert {http.post(f"/api/{name}", json={}, headers=headers).status_code for name in ENDPOINTS} == {401}
    assert http.get("/%2e%2e/app.py").status_code == 404


def test_other_hosts_origins_and_proxies_are_turned_away(bridge, http):
    _, login = log_in(bridge, http)
    for header, status in (
        ({}, 200),
        ({"host": "other.example"}, 421),
        ({"x-forwarded-for": "192.0.2.1"}, 421),
        ({"origin": bridge.url}, 403),
        ({"origin": "null"}, 403),
    ):
        assert http.post("/api/state", json={}, headers=login | header).status_code == status


def test_a_link_is_spent_and_a_login_lasts_until_it_is_ended(bridge, http):
    code, login = log_in(bridge, http, bridge.json("console")["url"])
    assert "already used" in http.post("/api/login", json={"code": code}).json()["error"]
    assert bridge.records(kind="login_failed")
    assert http.post("/api/state", json={}, headers={"authorization": f"Bearer {code}"}).status_code == 401
    assert http.post("/api/state", json={}, headers=login).status_code == 200
    bridge.cli("console", "--logout-all")
    assert http.post("/api/state", json={}, headers=login).status_code == 401


@pytest.mark.parametrize(
    ("name", "body", "said"),
    [
        ("ask", b'{"request": {"type": "ToolCall", "tool": "x"}}', "does not send"),
        ("ask", b'{"request": {"type": "Approve"}}', "can't be read"),
        ("ask", b"\xff", "can't be read"),
        ("ask", b" " * (5 << 20), "at most"),
        ("stop", b'{"call": "*"}', "not the id"),
        ("save", b'{"values": {"shell.sandbox": "none"}}', "can't be changed here"),
        ("save", b'{"values": {"shell.mode": "yolo"}}', "must be one of"),
    ],
    ids=range(7),
)
def test_a_bad_request_gets_its_reason(bridge, http, name, body, said):
    assert said in http.post(f"/api/{name}", content=body, headers=log_in(bridge, http)[1]).json()["error"]


def test_a_flood_of_bad_links_leaves_few_records(bridge, http):
    before = len(bridge.records(kind="login_failed"))
    began = time.monotonic()
    for _ in range(10 * FAILURES_RECORDED_PER_MINUTE):
        assert "already used" in http.post("/api/login", json={"code": "made up"}).json()["error"]
    allowed = FAILURES_RECORDED_PER_MINUTE * (1 + (time.monotonic() - began) / 60)
    assert 0 < len(bridge.records(kind="login_failed")) - before <= allowed
