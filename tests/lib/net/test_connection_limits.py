"""Slow senders, stalled readers and too many connections, on a real server with shortened limits."""

import asyncio
import random
from contextlib import suppress
from itertools import pairwise

import pytest

from services.lib.net import connection_limits
from services.lib.net.http_server import listen, serve_http

REQUEST = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nhost: x\r\n"
BODIES = [b"content-length: 2\r\n\r\n{}", b"transfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"]


@pytest.fixture
async def dial():
    cut, received = asyncio.Event(), bytearray()

    async def app(scope, receive, send):
        while (message := await receive()).get("more_body"):
            received.extend(message["body"])
        received.extend(message.get("body", b""))
        await send({"type": "http.response.start", "status": 200})
        await send(
            {"type": "http.response.body", "body": bytes(30 << 20 if scope["path"] == "/big" else 0), "more_body": True}
        )
        await send({"type": "http.response.body"})
        cut.set()

    listener, writers = listen("127.0.0.1", 0, ""), []
    port = listener.getsockname()[1]
    serving = asyncio.create_task(serve_http(app, listener))

    async def dial(sent=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(sent)
        writers.append(writer)
        return reader, writer

    dial.app_ended, dial.received, dial.serving = cut, received, serving
    yield dial
    for writer in writers:
        writer.close()
    serving.cancel()
    await asyncio.wait([serving])


async def status(reader):
    return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)).split()[1])


async def test_a_slow_head_or_body_is_cut_however_it_drips(dial, monkeypatch):
    monkeypatch.setattr(connection_limits, "HEAD_SEC", 0.5)
    monkeypatch.setattr(connection_limits, "BODY_SEC", 0.5)

    async def drip(start):
        reader, writer = await dial(start)
        answer = asyncio.create_task(status(reader))
        while start and not (await asyncio.wait([answer], timeout=0.13))[0] and not writer.is_closing():
            writer.write(b"x")
        with suppress(ConnectionError):  # A drop that crosses the refusal resets the connection.
            assert await answer == 408

    await asyncio.gather(drip(b""), drip(POST + b"slow: "), drip(POST + b"content-length: 9999\r\n\r\n"))


async def test_endless_trailers_are_refused(dial):
    _, writer = await dial(POST + b"transfer-encoding: chunked\r\n\r\n0\r\n")
    async with asyncio.timeout(30):
        while not writer.is_closing():
            writer.write(b"a: " + b"x" * 9000 + b"\r\n")
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("excess", [0, 1])
async def test_the_verdict_on_a_head_is_the_same_however_its_bytes_arrive(dial, monkeypatch, excess):
    monkeypatch.setattr(connection_limits, "MAX_HEAD", 300)
    head = b"GET / HTTP/1.1\r\nhost: x\r\npad: ".ljust(296 + excess, b"x") + b"\r\n\r\n"
    chance = random.Random(1)
    for earlier in (b"", REQUEST, *(POST + body for body in BODIES)):
        sent = earlier + head
        for count in (0, 1, 1, 1, 2, 2, 5, 20):
            reader, writer = await dial()
            for start, end in pairwise([0, *sorted(chance.sample(range(len(sent)), count)), len(sent)]):
                writer.write(sent[start:end])
                await asyncio.sleep(0.002)
            if earlier:
                assert await status(reader) == 200
                await reader.readuntil(b"0\r\n\r\n")
            assert await status(reader) == (431 if excess else 200)


@pytest.mark.parametrize(
    ("bad", "refusal"),
    [(b"?", 400), (b"GET / HTTP/1.1\r\n\r\n", 400), (POST + b"a: " + b"x" * 600 + b"\r\n\r\n", 431)],
    ids=["not HTTP", "no Host", "large head"],
)
async def test_a_refusal_waits_for_the_answers_to_earlier_requests(dial, monkeypatch, bad, refusal):
    monkeypatch.setattr(connection_limits, "MAX_HEAD", 300)
    reader, _ = await dial(REQUEST * 2 + bad)
    for _ in range(2):
        assert await status(reader) == 200
        await reader.readuntil(b"0\r\n\r\n")
    assert await status(reader) == refusal


async def test_a_reader_that_stalls_is_dropped(dial, monkeypatch):
    monkeypatch.setattr(connection_limits, "STALLED_READER_SEC", 0.5)
    await dial(REQUEST.replace(b"/ ", b"/big "))
    await asyncio.wait_for(dial.app_ended.wait(), 30)


async def test_idle_connections_make_room_for_a_newcomer(dial, monkeypatch):
    monkeypatch.setattr(connection_limits, "most_connections", lambda: 3)
    served, again = await dial(REQUEST)
    assert await status(served) == 200
    await served.readuntil(b"0\r\n\r\n")
    idle = [await dial() for _ in range(5)]
    assert await status((await dial(REQUEST))[0]) == 200
    assert await status(idle[0][0]) == 503
    again.write(REQUEST)
    assert await status(served) == 200


@pytest.mark.parametrize("body", BODIES)
async def test_an_offer_to_upgrade_is_ignored_and_the_body_is_read(dial, body):
    reader, _ = await dial((POST + b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n" + body) * 2)
    for _ in range(2):
        assert await status(reader) == 200
        await reader.readuntil(b"0\r\n\r\n")
    assert dial.received == b"{}{}"
    assert await status((await dial(b"CONNECT a:1 HTTP/1.1\r\n\r\n"))[0]) == 400


async def test_a_server_that_leaves_closes_its_port_first_and_answers_an_open_connection_once_more(dial, monkeypatch):
    monkeypatch.setattr("services.lib.net.http_server.LAST_REQUEST_SEC", 30)
    reader, writer = await dial(REQUEST)
    await reader.readuntil(b"0\r\n\r\n")
    dial.serving.cancel()
    with pytest.raises(ConnectionError):
        while True:
            (await dial())[1].close()
            await asyncio.sleep(0.02)
    writer.write(REQUEST)
    answer = await reader.read()
    assert answer.startswith(b"HTTP/1.1 200") and b"connection: close" in answer
