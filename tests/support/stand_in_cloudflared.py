"""A stand-in for cloudflared and Cloudflare's edge together, on loopback, written from cloudflared's source and docs.

Like them it takes a new address at each start, gives it at /quicktunnel, ends TLS, adds the forwarding headers, holds
an event stream back until it closes, cuts a silent response, logs a failed request's address, and lingers on SIGTERM.
STAND_IN names a folder with `edge.pem`, and optionally `name` (the address to claim) and `fail` (an error to end with).
STAND_IN_SILENCE_SEC shortens the silence that it bears.
"""

import argparse
import asyncio
import json
import os
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

FOLDER = Path(os.environ["STAND_IN"])
SILENCE_SEC = float(os.environ.get("STAND_IN_SILENCE_SEC", 125))
GRACE_SEC = 30

parser = argparse.ArgumentParser()
parser.add_argument("words", nargs="+", choices=["tunnel", "run"])
parser.add_argument("--no-autoupdate", action="store_true")
for flag in ("--config", "--metrics", "--url", "--loglevel"):
    parser.add_argument(flag)
args = parser.parse_intermixed_args()


def reply(writer, status, body=b""):
    writer.write(b"HTTP/1.1 %d -\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s" % (status, len(body), body))
    writer.close()


async def pour(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


async def edge(reader, writer):
    with suppress(OSError, asyncio.IncompleteReadError):
        line, *fields = (await reader.readuntil(b"\r\n\r\n")).strip().split(b"\r\n")
        if not (upgrades := b"upgrade: websocket" in map(bytes.lower, fields)):
            fields = [each for each in fields if not each.lower().startswith(b"connection:")] + [b"Connection: close"]
        fields += [b"CF-Connecting-IP: 203.0.113.7", b"X-Forwarded-For: 203.0.113.7", b"X-Forwarded-Proto: https"]
        try:
            origin, to_origin = await asyncio.open_connection("127.0.0.1", urlsplit(args.url).port)
        except OSError:
            if args.loglevel != "fatal":
                print(f"ERR Request failed dest={line.split()[1].decode()}", file=sys.stderr, flush=True)
            return reply(writer, 502)
        to_origin.write(b"\r\n".join([line, *fields, b"", b""]))
        sending = asyncio.create_task(pour(reader, to_origin))
        try:
            async with asyncio.timeout(SILENCE_SEC):
                head = await origin.readuntil(b"\r\n\r\n")
            while b"text/event-stream" in head and (more := await asyncio.wait_for(origin.read(65536), SILENCE_SEC)):
                head += more
            writer.write(head)
            await asyncio.wait_for(pour(origin, writer), None if upgrades else SILENCE_SEC)
        except TimeoutError:
            reply(writer, 524)
        sending.cancel()
        to_origin.close()
    writer.close()


async def main():
    if (FOLDER / "fail").exists():
        sys.exit((FOLDER / "fail").read_text())
    if "run" in args.words and not os.environ.get("TUNNEL_TOKEN"):
        sys.exit('"cloudflared tunnel run" requires the ID or name of the tunnel to run')
    hostname = ""
    if args.url:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(FOLDER / "edge.pem")
        front = await asyncio.start_server(edge, "127.0.0.1", 0, ssl=tls)
        hostname = f"localhost:{front.sockets[0].getsockname()[1]}"
        hostname = (FOLDER / "name").read_text() if (FOLDER / "name").exists() else hostname

    async def metrics(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        pages = {b"/quicktunnel": {"hostname": hostname}, b"/ready": {"status": 200, "readyConnections": 1}}
        reply(writer, 200 if path in pages else 404, json.dumps(pages.get(path)).encode())

    (FOLDER / f"{os.getpid()}.pid").touch()
    await asyncio.start_server(metrics, "127.0.0.1", int(args.metrics.rpartition(":")[2]))
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await stopping.wait()
    await asyncio.sleep(GRACE_SEC)


asyncio.run(main())
