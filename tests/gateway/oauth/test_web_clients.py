"""Clients behind the stand-in tunnel, over TLS. Both SDKs' log in, with the consent page in Chromium."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from playwright.async_api import async_playwright

from tests.support.bridge import Bridge
from tests.support.public_address import ACCEPT, Edge, call, hello
from tests.support.real_clients import TOOLS
from tests.support.system import need, wait_until

NOTE = "read from the web"


@pytest.fixture(scope="module")
def edge(tmp_path_factory):
    edge = Edge(Bridge(tmp_path_factory.mktemp("bridge"), env={"STAND_IN_SILENCE_SEC": "30"}))
    (edge.bridge.root / "note.txt").write_text(NOTE)
    try:
        edge.bridge.start("--public")
        edge.address()
        yield edge
    finally:
        edge.bridge.stop()


@pytest.fixture
async def callback():
    async def answer(reader, writer):
        await reader.read(65536)
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 4\r\n\r\ndone")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback"


async def consent(address, name, callback, pairing_code):
    """The address that the browser is sent back to."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need("chromium"))
        page = await browser.new_page(ignore_https_errors=True)
        await page.goto(address)
        text = await page.inner_text("main")
        assert name in text and urlsplit(callback).netloc in text
        await page.get_by_label("Pairing code").fill("a wrong one")
        await page.keyboard.press("Enter")
        assert "wrong" in await page.get_by_role("alert").inner_text()
        await page.get_by_label("Pairing code").fill(pairing_code)
        await page.get_by_role("button", name="Allow").click()
        await page.wait_for_url(f"{callback}?*")
        landed = page.url
        await browser.close()
        return landed


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_the_python_sdk(edge, callback):
    bridge, landed = edge.bridge, []
    invited = bridge.json("connect", "claude-web")

    async def open_page(address):
        if landed:
            raise PermissionError("cut off")
        landed.append(await consent(address, "Python SDK", callback, invited["pairing_code"]))

    async def result():
        return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(landed[0]).query)))

    metadata = OAuthClientMetadata(client_name="Python SDK", redirect_uris=[callback])
    auth = OAuthClientProvider(invited["url"], metadata, storage := Storage(), open_page, result)
    async with httpx2.AsyncClient(auth=auth, verify=edge.tls, trust_env=False, timeout=90) as http:
        async with Client(streamable_http_client(invited["url"], http_client=http)) as client:
            assert NOTE in (await client.call_tool("read_file", {"path": "note.txt"})).content[0].text
            first, auth.context.token_expiry_time = storage.tokens, 1
            assert NOTE in (await client.call_tool("read_file", {"path": "note.txt"})).content[0].text
            assert storage.tokens.refresh_token != first.refresh_token
        bridge.cli("key", "revoke", invited["id"])
        with pytest.raises(PermissionError, match="cut off"):
            await http.post(invited["url"], json={})


async def test_the_typescript_sdk(edge, callback, request):
    if not (TOOLS / "node_modules" / "@modelcontextprotocol" / "client").exists():
        pytest.skip("needs the TypeScript SDK (run .ci/tools)")
    bridge, pipe = edge.bridge, asyncio.subprocess.PIPE
    invited = bridge.json("connect", "chatgpt")
    command = (need("node"), request.path.with_name("oauth_client.mjs"), TOOLS, invited["url"], callback)
    env = {"NODE_EXTRA_CA_CERTS": str(edge.folder / "ca.pem")}
    node = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=env)

    async def hear():
        return (await node.stdout.readline()).decode().strip()

    try:
        node.stdin.write(
            f"{await consent(await hear(), 'TypeScript SDK', callback, invited['pairing_code'])}\n".encode()
        )
        assert [await hear(), await hear()] == [NOTE, NOTE]
        (grant,) = [key["id"] for key in bridge.json("key", "list") if key["parent"] == invited["id"]]
        assert bridge.records(kind="oauth", outcome="refreshed", key=grant)
        bridge.cli("key", "revoke", grant)
        node.stdin.write(b"\n")
        assert "was revoked" in await hear()
    finally:
        node.stdin.close()
        await node.wait()


def test_through_a_tunnel_that_holds_event_streams_back(edge):
    bridge, made = edge.bridge, edge.bridge.key()
    key = made["key"]
    with edge.http(edge.address()) as http:
        opened = [hello(http, key, path) for path in ("/mcp", "/mcp/", f"/k/{key}/mcp/")]
        assert [(each.status_code, "location" in each.headers) for each in opened] == [(200, False)] * 3
        old = {"mcp-session-id": opened[0].headers.get("mcp-session-id", "none")}

        def post(**message):
            return http.post(f"/k/{key}/mcp", json={"jsonrpc": "2.0"} | message, headers=ACCEPT | old)

        assert post(method="notifications/initialized").status_code == 202
        assert "get_status" in post(id=2, method="tools/list").text
        params = {"name": "read_file", "arguments": {"path": "note.txt"}, "_meta": {"progressToken": 1}}
        assert NOTE in post(id=3, method="tools/call", params=params).text
        assert bridge.records(kind="call", key=made["id"])[0]["data"]["address"] == "203.0.113.7"

        bridge.kill("gateway")
        bridge.wait_healthy()
        assert post(id=4, method="tools/list").status_code in (200, 404)
        assert hello(http, key, **old).status_code == 200


def test_a_long_wait_is_shortened_only_by_the_public_address(edge):
    bridge, made = edge.bridge, edge.bridge.key()
    with edge.http(edge.address()) as http:
        call(http, made["key"], "get_job", timeout_sec=600)
    bridge.call("get_job", made["key"], timeout_sec=600)
    assert [each["args"]["timeout_sec"] for each in bridge.records(kind="call", key=made["id"])] == [100, 600]


def test_a_silent_command_becomes_a_job_before_the_tunnel_cuts_it(edge):
    bridge, key = edge.bridge, edge.bridge.key()["key"]
    bridge.configure({"gateway": {"patience_sec": 1, "allowed_hosts": ["applied.example"]}})
    with edge.http(edge.address()) as http:
        wait_until(lambda: hello(http, key, host="applied.example").is_success)
        assert "job_" in call(http, key, "local_shell", command="sleep 600")
    bridge.configure({})
