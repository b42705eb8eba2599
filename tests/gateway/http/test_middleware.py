"""The middleware: names, origins, bodies, and what a caller without a key can reach."""

import json
import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.console.api import ENDPOINTS
from services.gateway.http.host_checks import base_url
from services.lib.net.request_bodies import MAX_BODY, MAX_DEPTH, MAX_VALUES, json_flaw
from tests.support.public_address import ACCEPT, HELLO, hello, open_stream, stored_bytes
from tests.support.system import wait_until

SETTINGS = {"gateway": {"allowed_hosts": ["named.example"], "allowed_origins": ["https://app.example"]}}
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@pytest.mark.parametrize(
    ("host", "scheme", "base"),
    [
        ("127.0.0.1:8080", None, "http://127.0.0.1:8080"),
        ("[::1]:8080", None, "http://[::1]:8080"),
        ("Named.Example", b"https", "https://named.example"),
        ("public.example:443", None, "https://public.example"),
        ("127.0.0.1:8080", b"https", "https://public.example"),
        ("other.example", None, ""),
        ("localhost.other.example", None, ""),
        ("other.example@localhost", None, ""),
        ('localhost/"x', None, ""),
        ("", None, ""),
    ],
)
def test_the_address_that_a_request_came_by(host, scheme, base):
    assert base_url(host.encode(), scheme, "https://public.example", "127.0.0.1", ("named.example",)) == base


def test_host_origin_and_cors(bridge, http):
    key = bridge.own_key
    assert [hello(http, key, host=host).status_code for host in ("named.example", "other.example")] == [200, 421]
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", "https://app.example.other.example"):
        refused = hello(http, key, origin=origin)
        assert refused.status_code == 403 and "access-control-allow-origin" not in refused.headers
    listed = {"origin": "https://app.example"}
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization, mcp-name"}
    preflight = http.options("/mcp", headers=listed | asked)
    assert preflight.is_success and preflight.headers["access-control-allow-headers"] == "authorization, mcp-name"
    for answer, status in ((hello(http, key, **listed), 200), (hello(http, "wrong", **listed), 401)):
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (status, listed["origin"])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"[" * 2_000_000 + b"]" * 2_000_000, "values"),
        (b"[" * 50_000 + b"]" * 50_000, "nested"),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "nested"),
        (b"[" + b"[]," * 1_000_000 + b"1]", "values"),
        (b"9" * 3_000_000, "64 bits"),
        (b"9" * 30, "64 bits"),
        (b"1e999", "64 bits"),
        (b'"' + b"x" * 3_000_000 + b'\\ud800"', "surrogate"),
        (b'"\\udc00"', "surrogate"),
        (b'"\xff"', "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_hostile_body_gets_a_clean_refusal(bridge, http, value, cause):
    body = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_status","arguments":{"a":%s}}}' % value
    for path in ("/mcp", "/api/board/task"):
        headers = ACCEPT | {"content-type": "application/json"}
        answer = http.post(f"/k/{bridge.own_key}{path}", content=body, headers=headers)
        assert answer.status_code == 400 and cause in answer.text
    assert "Traceback" not in bridge.log()


texts = st.text('[]{},"\\x')
values = st.recursive(texts | st.integers(-(2**63), 2**63), lambda each: st.lists(each) | st.dictionaries(texts, each))


@given(values, texts)
def test_no_text_inside_a_string_counts_against_the_limits(value, text):
    assert not json_flaw(json.dumps([text, value, "[{," * MAX_VALUES, text]).encode())


def test_the_limits_are_exact(bridge, http):
    assert not json_flaw(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH)
    assert json_flaw(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1))
    url, headers = f"/k/{bridge.own_key}/mcp", ACCEPT | {"content-type": "application/json"}
    body = b"\xef\xbb\xbf" + json.dumps(HELLO).encode()
    assert http.post(url, content=body.ljust(MAX_BODY), headers=headers).status_code == 200
    assert http.post(url, content=iter([body.ljust(MAX_BODY), b" "]), headers=headers).status_code == 413
    assert http.post("/oauth/register", content=b" " * 40_000).status_code == 413
    assert http.get("/healthz", headers={"x": "x" * 70_000}).status_code == 431


def test_a_key_in_a_url_is_never_repeated(bridge, http):
    wrong, key = "hwk_" + "5e" * 20, bridge.own_key
    for path in (
        *(f"/k/{each}{rest}" for each in (wrong, key) for rest in ("/mcp", "/none", "", "/api/board/task")),
        f"/.well-known/oauth-protected-resource/k/{key}/mcp",
        f"/mcp?key={key}",
    ):
        for method in ("GET", "POST"):
            answer = http.request(method, path, content=b"{}")
            assert answer.is_error and "hwk_" not in f"{answer.text} {answer.headers}"
    assert bridge.records(kind="login_failed")
    stored = stored_bytes(bridge)
    assert wrong.encode() not in stored and key.encode() not in stored


def test_without_a_key_no_route_of_any_port_tells_or_does_anything(bridge, http):
    documented = http.get(f"/k/{bridge.own_key}/openapi.json").json()["paths"]
    paths = [re.sub(r"{.*?}", "x", path) for path in documented if not path.startswith("/install/")]
    assert "/api/whoami" in paths
    paths += ["/", "/mcp", "/k/x/mcp", "/openapi.json", "/docs", "/metrics", "/ws/cli-shell", "/healthz/x"]
    disguised = [f"{prefix}/%2e%2e/api/whoami" for prefix in ("/install", "/oauth", "/.well-known")]
    bridge.cli("console")  # A bridge is healthy before its console listens.
    before = bridge.records()
    for method in METHODS:
        assert {path: http.request(method, path, json={}).status_code for path in paths} == dict.fromkeys(paths, 401)
        assert {http.request(method, path).status_code for path in disguised} <= {401, 404}
    assert wait_until(lambda: (health := http.get("/healthz")).is_success and health.json()) == {"ok": True}

    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    upgrade["sec-websocket-key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    for path in paths:
        for headers in ({}, upgrade):
            answer = http.get(f"http://127.0.0.1:{bridge.hub_port}{path}", headers=headers)
            assert answer.is_client_error or path == "/healthz"

    console = f"http://127.0.0.1:{bridge.console_port}"
    for method in METHODS:
        for name in (*ENDPOINTS, "logout"):
            assert http.request(method, f"{console}/api/{name}", json={}).status_code in (401, 404)
    assert "value" not in http.post(f"{console}/api/login", json={"code": "guess"}).json()
    for page in (f"{console}/", "/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource"):
        assert str(bridge.base) not in http.get(page).raise_for_status().text
    assert {record["kind"] for record in bridge.records()[len(before) :]} <= {"login_failed"}


def test_a_runaway_key_does_not_starve_another(new_bridge):
    bridge = new_bridge().start()
    runaway, other = bridge.key()["key"], bridge.key()["key"]
    bridge.configure({"gateway": {"calls_per_sec": 1}})
    with httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60, limits=httpx2.Limits()) as http:
        wait_until(lambda: any(http.get(f"/k/{runaway}/api/whoami").status_code == 429 for _ in range(3)))
        assert hello(http, other).status_code == 200

        bridge.configure({"gateway": {"concurrent_calls": 1}})
        streams = []

        def is_full():
            streams.append(open_stream(http, runaway))
            return streams[-1].status_code == 429 and b"requests open" in streams[-1].read()

        wait_until(is_full)
        assert hello(http, other).status_code == 200
        for stream in streams:
            stream.close()
        wait_until(lambda: hello(http, runaway).status_code == 200)


def test_a_client_that_sends_all_before_it_reads_still_gets_its_refusal(bridge):
    request = Request(f"{bridge.url}/k/{bridge.own_key}/mcp", bytes(MAX_BODY + 1))
    with pytest.raises(HTTPError, match="413"):
        build_opener(ProxyHandler({})).open(request, timeout=60)


def test_a_wrong_address_or_encoding_is_explained(bridge, http):
    assert "MCP is at /mcp" in hello(http, bridge.own_key, "/sse").json()["error"]
    assert hello(http, bridge.own_key, **{"content-encoding": "gzip"}).status_code == 415
