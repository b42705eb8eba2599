"""A machine that reaches the bridge only through a proxy, with TLS.

Stand-ins: a proxy that speaks CONNECT (RFC 9110), and a TLS front that routes by path as a reverse proxy would.
"""

import asyncio
import base64
import ssl
from contextlib import suppress

import trustme

from bus_schema.link import LINK_PATH

SETTINGS = {"gateway": {"public_url": "https://bridge.test"}}
PASSWORD = base64.b64encode(b"me:p@ss")


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


async def test_it_logs_in_and_serves_through_a_proxy(bridge, new_machine, tmp_path):
    authority, tls, asked = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("bridge.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def tunnel(reader, writer):
        with suppress(OSError, EOFError):
            asked.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(tls)
            head = await reader.readuntil(b"\r\n\r\n")
            port = bridge.hub_port if LINK_PATH.encode() in head else bridge.port
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            far_writer.write(head)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        machine = new_machine(
            bridge, env={"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
        )
        bundle = bridge.key("--enable-files")["bundle"]
        assert "certificate" in (await asyncio.to_thread(machine.cli, "login", bundle, check=False)).stderr
        machine.env["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        await asyncio.to_thread(machine.join)
        await asyncio.to_thread(machine.stop)
    assert len(asked) >= 4 and all(each.startswith(b"CONNECT bridge.test:443") and PASSWORD in each for each in asked)
