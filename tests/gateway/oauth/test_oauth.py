"""OAuth by hand, on two gateways: each check of the specification, and what a caller without a code can't do."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from services.gateway.oauth import clients, grants
from services.lib.secrets.tokens import hash_secret
from services.lib.tools import Invalid
from tests.support.public_address import HELLO, Login, answer_in, call, hello, stored_bytes
from tests.support.system import wait_until

SETTINGS = {"gateway": {"allowed_hosts": ["other.example"]}}


@pytest.fixture
def invited(bridge):
    return bridge.json("connect", "chatgpt", "--allow", "read", "--roots", bridge.root)


def whoami(http, tokens):
    return http.get("/api/whoami", headers={"authorization": f"Bearer {tokens['access_token']}"})


def test_the_challenge_leads_to_both_documents(bridge, http):
    pointer = f'resource_metadata="{bridge.url}/.well-known/oauth-protected-resource/mcp"'
    expired = bridge.key("--ttl-days", "0.000000001")["key"]
    for answer in (http.post("/mcp", json=HELLO), hello(http, expired), hello(http, "hwk_a-k_0-0")):
        assert answer.status_code == 401 and pointer in answer.headers["www-authenticate"]
    for suffix in ("", "/mcp"):
        resource = http.get(f"/.well-known/oauth-protected-resource{suffix}").json()
        assert (resource["resource"], resource["authorization_servers"]) == (f"{bridge.url}/mcp", [bridge.url])
    server = http.get("/.well-known/oauth-authorization-server").json()
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (bridge.url, ["S256"])


def test_a_grant_is_one_child_key_on_any_gateway(bridge, http, replica, invited):
    login = Login(http, token_endpoint_auth_method="client_secret_post")
    answer = answer_in(login.consent(" " + invited["pairing_code"].lower().replace("-", " "), scope="shell"))
    assert (answer["state"], answer["iss"]) == ("a b&c", bridge.url)
    login.http = replica
    first = login.trade(answer["code"], resource=f"{bridge.url}/mcp").json()
    second = login.refresh(first["refresh_token"], scope="shell").json()
    key = whoami(http, first).json()
    assert (key["parent"], key["grants"], key["roots"]) == (invited["id"], ["read"], [str(bridge.root)])
    assert whoami(http, second).json() == key and second["refresh_token"] != first["refresh_token"]
    assert key["id"] in [each["id"] for each in bridge.json("key", "list")]
    assert bridge.records(kind="oauth", outcome="paired", key=invited["id"])
    stored = stored_bytes(bridge)
    for secret in (*first.values(), answer["code"], login.client["client_secret"]):
        assert len(str(secret)) < 10 or secret.encode() not in stored

    bridge.cli("key", "revoke", invited["id"])
    wait_until(lambda: {whoami(each, second).status_code for each in (http, replica)} == {401})
    assert login.refresh(second["refresh_token"]).json()["error"] == "invalid_grant"


def test_a_refresh_keeps_the_jobs_the_board_name_and_the_working_folder(bridge, http):
    (bridge.root / "inner").mkdir()
    login = Login(http)
    first = login.tokens(bridge.json("connect", "chatgpt", "--label", "refresher")["pairing_code"])
    before = first["access_token"]
    call(http, before, "local_shell", command="cd inner")
    call(http, before, "local_shell", command="echo from-before", background=True)
    assert not call(http, before, "read_messages", agent="chosen").failed
    assert not call(http, before, "read_messages").failed
    bridge.call("send_message", to="refresher", text="for the same agent")

    after = login.refresh(first["refresh_token"]).json()["access_token"]
    assert str(bridge.root / "inner") in call(http, after, "local_shell", command="pwd")
    (job,) = re.findall(r"(job_\w+).*from-before", call(http, after, "get_job"))
    assert "from-before" in call(http, after, "get_job", id=job)
    assert "for the same agent" in call(http, after, "read_messages")
    assert not call(http, after, "read_messages", agent="chosen").failed
    assert bridge.call("read_messages", bridge.key()["key"], agent="chosen").failed


def test_a_made_up_access_token_is_a_failed_login_and_a_lapsed_one_is_not(bridge, http, invited):
    token = Login(http).tokens(invited["pairing_code"])["access_token"]
    assert hello(http, token).status_code == 200  # The gateway knows the new key from here on.
    before = len(bridge.records(kind="login_failed"))
    assert "expired" in hello(http, token + "0").json()["error"]
    assert "not known" in hello(http, "hwk_a-k_1-1").json()["error"]
    assert len(bridge.records(kind="login_failed")) == before + 1


def test_a_secret_in_a_basic_header_serves(http, invited):
    login = Login(http, token_endpoint_auth_method="client_secret_basic")
    code, credentials, login.client = login.code(invited["pairing_code"]), tuple(login.client.values()), {}
    http.auth = (credentials[0], "guess")
    assert login.trade(code).json()["error"] == "invalid_client"
    http.auth = credentials
    assert "access_token" in login.refresh(login.trade(code).json()["refresh_token"]).json()


def test_processes_that_share_a_refresh_token_all_keep_access(http, replica, invited):
    login = Login(http)
    oldest = login.tokens(invited["pairing_code"])["refresh_token"]
    form = {"grant_type": "refresh_token", "refresh_token": oldest} | login.client
    with ThreadPoolExecutor() as pool:
        holders = list(pool.map(lambda each: each.post("/oauth/token", data=form).json(), [http, replica] * 3))
    for _ in range(3):
        holders = [login.refresh(tokens["refresh_token"]).json() for tokens in holders]
    holders.append(login.refresh(oldest).json())
    assert [whoami(replica, tokens).status_code for tokens in holders] == [200] * 7


def test_a_loopback_redirect_may_have_any_port(http, invited):
    login = Login(http, "http://localhost/callback")
    login.redirect = "http://localhost:50123/callback"
    assert "localhost:50123" in login.page().text
    assert hello(http, login.tokens(invited["pairing_code"])["access_token"]).status_code == 200


@pytest.mark.parametrize(
    ("registered", "asked"),
    [
        ("http://localhost/callback", "http://localhost:5/other"),
        ("http://localhost/callback", "http://localhost:5/callback?x=1"),
        ("http://localhost/callback", "http://127.0.0.1:5/callback"),
        ("http://localhost/callback", "http://localhost.example/callback"),
        ("http://localhost/callback", "http://localhost@other.example/callback"),
        ("http://localhost/callback", "http://other.example\\@localhost/callback"),
        ("https://client.example/callback", "https://client.example:8443/callback"),
        ("javascript:alert(1)", None),
        ("http://client.example/callback", None),
        ("https://client.example/#part", None),
    ],
)
def test_any_other_redirect_is_refused(registered, asked):
    with pytest.raises(Invalid):
        clients.choose_redirect(clients.Client("", [registered]), asked)


@given(st.text(), st.booleans())
def test_no_client_id_breaks_the_reader(text, prefixed):
    assert clients.from_id(clients.ID_PREFIX * prefixed + text) is None


def test_a_faulty_request_ends_on_a_page_and_keeps_the_code(http, invited):
    login = Login(http)
    for changes in (
        {"code_challenge": None},
        {"code_challenge": "short"},
        {"code_challenge_method": "plain"},
        {"response_type": "token"},
        {"resource": "https://other.example/mcp"},
        {"redirect_uri": "https://other.example/"},
        {"client_id": "nobody"},
    ):
        assert login.consent(invited["pairing_code"], **changes).status_code == 400, changes
    assert Login(http, "javascript:alert(1)").registered.json()["error"] == "invalid_redirect_uri"
    assert answer_in(http.post("/oauth/authorize", params=login.query(), data={"deny": 1}))["error"] == "access_denied"
    assert login.code(invited["pairing_code"])
    assert login.consent(invited["pairing_code"]).status_code == 403


def test_the_page_shows_a_name_as_text_and_the_redirect_host(http, invited):
    page = Login(http, client_name="<script>x</script>\u202e").page()
    assert "&lt;script&gt;" in page.text and "<script>" not in page.text and "\u202e" not in page.text
    assert "client.example" in page.text and "frame-ancestors 'none'" in page.headers["content-security-policy"]


def test_a_code_needs_its_client_and_verifier_and_works_once(http, invited):
    login, other = Login(http, token_endpoint_auth_method="client_secret_post"), Login(http)
    code = login.code(invited["pairing_code"])
    for changes, error in (
        ({"code_verifier": other.verifier}, "invalid_grant"),
        ({"client_secret": "guess"}, "invalid_client"),
        (other.client, "invalid_grant"),
        ({"redirect_uri": "https://client.example/other"}, "invalid_request"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ):
        assert login.trade(code, **changes).json()["error"] == error
    tokens = login.trade(code).json()
    assert other.refresh(tokens["refresh_token"]).json()["error"] == "invalid_grant"
    assert login.refresh(tokens["access_token"]).json()["error"] == "invalid_grant"
    assert hello(http, tokens["refresh_token"]).status_code == 401
    assert hello(http, tokens["access_token"], host="other.example").status_code == 401
    assert hello(http, tokens["access_token"]).status_code == 200
    assert login.trade(code).json()["error"] == "invalid_grant"
    assert hello(http, tokens["access_token"]).status_code == 401


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_can_revoke_its_grant(http, invited, kind):
    login = Login(http)
    tokens = login.tokens(invited["pairing_code"])
    assert http.post("/oauth/revoke", data=Login(http).client | {"token": tokens[kind]}).status_code == 200
    assert whoami(http, tokens).status_code == 200
    assert http.post("/oauth/revoke", data=login.client | {"token": tokens[kind]}).status_code == 200
    assert whoami(http, tokens).status_code == 401


@given(st.lists(st.tuples(st.integers(0, 400), st.floats(0, 3 * 86400)), max_size=40))
def test_rotation_is_bounded_and_never_drops_what_it_just_gave(moves):
    grant, now = grants.Grant("", "", refresh={str(number): math.inf for number in range(250)}), 0
    for pick, pause in moves:
        now += pause
        live = [hash for hash, expires in grant.refresh.items() if expires > now]
        used = live[pick % len(live)]
        before = grant.refresh[used]
        access, refresh = grants.rotate(grant, "k_1", used, now)
        assert now < grant.refresh[used] <= min(before, now + grants.REUSE_SEC)
        assert grant.access[hash_secret(access)] > now and hash_secret(refresh) in grant.refresh
        assert len(grant.refresh) <= grants.MAX_REFRESH_TOKENS and len(grant.access) <= grants.MAX_ACCESS_TOKENS


def test_tokens_outlast_a_restart_and_a_flood_stores_nothing_and_locks_nobody_out(new_bridge):
    bridge = new_bridge().start()
    with (
        httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60) as http,
        redis.Redis.from_url(bridge.redis_url, protocol=2) as store,
    ):
        login = Login(http, token_endpoint_auth_method="client_secret_post")
        names = set(store.keys("hawser:gateway:*"))
        assert any(Login(http).registered.status_code == 429 for _ in range(500))
        assert any(login.consent(f"guess {number}").status_code == 429 for number in range(500))
        assert any(hello(http, f"guess{number}").status_code == 429 for number in range(500))
        assert set(store.keys("hawser:gateway:*")) == names
        assert 60 <= len(bridge.records(kind="login_failed")) <= 63
        assert http.post("/mcp", json=HELLO).status_code == 401

        code = bridge.json("connect", "claude-web")["pairing_code"]
        login = Login(http, token_endpoint_auth_method="client_secret_post")
        tokens = login.tokens(code)
        bridge.stop()
        bridge.start()
        assert whoami(http, tokens).status_code == 200
        assert whoami(http, login.refresh(tokens["refresh_token"]).json()).status_code == 200


def test_a_registration_may_have_empty_members_and_faults_are_named_in_json(http):
    login = Login(http, grant_types=None, logo_uri="", contacts=[], scope=["a", "b"])
    assert login.registered.status_code == 201 and login.page().status_code == 200
    assert http.post("/oauth/register", content=b"[").status_code == 400
    assert "Send a form" in http.post("/oauth/token", json=login.client).json()["error_description"]
    assert http.get("/.well-known/openid-configuration").json()["error"] == "not_found"
