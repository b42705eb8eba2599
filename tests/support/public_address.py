"""The stand-in tunnel, and an OAuth client that can get each step wrong."""

import base64
import hashlib
import secrets
import shlex
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import psutil
import trustme

from services.lib.net.mcp_http import routing_headers
from tests.support.bridge import Result
from tests.support.system import wait_until

ACCEPT = {"accept": "application/json, text/event-stream"}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


def hello(http, token, path="/mcp", **headers):
    return http.post(path, json=HELLO, headers=ACCEPT | {"authorization": f"Bearer {token}"} | headers)


def call(http, token, tool, **arguments):
    """The tool's text, by the revision that needs no session."""
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = ACCEPT | routing_headers(message) | {"authorization": f"Bearer {token}"}
    return Result.of(http.post("/mcp", json=message, headers=headers).raise_for_status().json()["result"])


def open_stream(http, key):
    """A session's event stream, which stays open."""
    session = hello(http, key).headers.get("mcp-session-id", "none")
    return http.send(
        http.build_request("GET", f"/k/{key}/mcp", headers=ACCEPT | {"mcp-session-id": session}), stream=True
    )


class Edge:
    """Installs the stand-in as `cloudflared` for a bridge that is not yet started."""

    def __init__(self, bridge, install=True):
        self.bridge, self.folder = bridge, bridge.base / "edge"
        self.folder.mkdir()
        authority = trustme.CA()
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(self.folder / "edge.pem")
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        self.tls = ssl.create_default_context(cafile=self.folder / "ca.pem")
        # By its full path, so that a real cloudflared is never run.
        bridge.env |= {"STAND_IN": str(self.folder), "HAWSER_TUNNEL__PROGRAM": str(self.folder / "cloudflared")}
        if install:
            self.install()

    def install(self):
        command = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_cloudflared.py"))])
        (draft := self.folder / "draft").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        draft.chmod(0o755)
        draft.rename(self.folder / "cloudflared")

    def processes(self):
        found = []
        for path in self.folder.glob("*.pid"):
            with suppress(psutil.Error):
                process = psutil.Process(int(path.stem))
                if any("stand_in_cloudflared" in word for word in process.cmdline()):
                    found.append(process)
        return found

    def state(self):
        return self.bridge.json("tunnel", "status")

    def address(self, but=""):
        """Once the gateway answers there."""
        url = wait_until(lambda: (found := self.state()["gateway"]) != but and found, 60, self.bridge.log)
        wait_until(lambda: self.bridge.json("connect", "generic", "--remote")["url"] == f"{url}/mcp")
        return url

    def http(self, url):
        return httpx2.Client(base_url=url, verify=self.tls, trust_env=False, timeout=60)


class Login:
    def __init__(self, http, redirect="https://client.example/callback", **metadata):
        self.http, self.redirect, self.verifier = http, redirect, secrets.token_urlsafe(40)
        defaults = {"client_name": "Test client", "redirect_uris": [redirect], "token_endpoint_auth_method": "none"}
        self.registered = http.post("/oauth/register", json=defaults | metadata)
        self.client = {
            name: value for name, value in self.registered.json().items() if name in ("client_id", "client_secret")
        }

    def query(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode().rstrip("=")
        query = {
            "client_id": self.client["client_id"],
            "redirect_uri": self.redirect,
            "response_type": "code",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "state": "a b&c",
        }
        return {name: value for name, value in (query | changes).items() if value is not None}

    def page(self, **changes):
        return self.http.get("/oauth/authorize", params=self.query(**changes))

    def consent(self, pairing_code, **changes):
        return self.http.post("/oauth/authorize", params=self.query(**changes), data={"pairing_code": pairing_code})

    def code(self, pairing_code):
        return answer_in(self.consent(pairing_code))["code"]

    def trade(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self.http.post("/oauth/token", data=form | {"redirect_uri": self.redirect} | self.client | changes)

    def tokens(self, pairing_code):
        return self.trade(self.code(pairing_code)).raise_for_status().json()

    def refresh(self, token, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": token}
        return self.http.post("/oauth/token", data=form | self.client | changes)


def answer_in(response):
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def stored_bytes(bridge):
    """All that the bridge has written: Redis's log, audit files, logs and the terminal."""
    files = [path for path in bridge.home.rglob("*") if path.is_file() and "secrets" not in path.parts]
    found = [bridge.log().encode()]
    for path in files:
        with suppress(FileNotFoundError):
            found.append(path.read_bytes())
    return b"".join(found)
