import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(self)
        status, headers, body = self.server.pages[self.path.partition("?")[0]]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_POST = do_GET

    def log_message(self, *words):
        pass


@pytest.fixture
def new_site(monkeypatch):
    """Servers on loopback that answer from `pages` and keep requests in `seen`. No outer proxy is used."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    made = []

    def make(tls=None):
        site = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        site.pages, site.seen, site.host = {}, [], f"127.0.0.1:{site.server_port}"
        site.url = f"http://{site.host}"
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        made.append(site)
        return site

    yield make
    for site in made:
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(new_site):
    return new_site()
