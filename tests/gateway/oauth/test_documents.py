"""Client-ID metadata documents, from a server of the test's own."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import trustme

from tests.support.public_address import Login, hello
from tests.support.system import wait_until


def test_a_document_stands_in_for_registration_under_the_address_rules(new_bridge, tmp_path):
    authority, tls, fetched = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            id = f"{site}/good" if self.path == "/copied" else site + self.path
            name = "x" * 20_000 if self.path == "/large" else "Described client"
            body = json.dumps(
                {"client_id": id, "client_name": name, "redirect_uris": ["http://localhost/back"]}
            ).encode()
            self.send_response(302 if self.path == "/moved" else 200)
            self.send_header("location", "/good")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    bridge = new_bridge(env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).start()
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60) as http,
    ):
        server.socket, site = (
            tls.wrap_socket(server.socket, server_side=True),
            f"https://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            code, login = bridge.json("connect", "chatgpt")["pairing_code"], Login(http, "http://localhost:5000/back")
            login.client = {"client_id": f"{site}/good"}
            assert login.page().status_code == 400 and not fetched

            bridge.configure({"search": {"allow_addresses": [site.removeprefix("https://")]}})
            page = wait_until(lambda: (found := login.page()).is_success and found.text)
            assert "Described client" in page and site.removeprefix("https://") in page
            for path in ("/copied", "/large", "/moved", "/", "/a/../good", "/good#part"):
                assert login.page(client_id=site + path).status_code == 400, path
            assert login.page(redirect_uri="https://other.example/").status_code == 400
            tokens = login.refresh(login.tokens(code)["refresh_token"]).json()
            assert hello(http, tokens["access_token"]).status_code == 200
            assert fetched == ["/good", "/copied", "/large", "/moved"]
        finally:
            server.shutdown()
