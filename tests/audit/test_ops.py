"""The feed and the metrics, as somebody's own tools would use them."""

import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import jsonschema
import pytest

from tests.support.system import wait_until

SETTINGS = {"audit": {"stream_tail": 100}}


@pytest.fixture(scope="module")
def key(bridge):
    return bridge.key(label="ops", allow="audit")["key"]


def get(bridge, path, key, **headers):
    return httpx2.get(
        bridge.url + path, headers={"authorization": f"Bearer {key}"} | headers, trust_env=False, timeout=30
    )


@contextmanager
def feed(bridge, key, last=""):
    """Each event's fields."""

    def events(lines):
        while True:
            if "data" in (event := dict(line.split(": ", 1) for line in iter(lines.__next__, "") if line != ":")):
                yield event

    headers = {"authorization": f"Bearer {key}", "last-event-id": last}
    with httpx2.stream(
        "GET", f"{bridge.url}/api/audit/stream", headers=headers, trust_env=False, timeout=30
    ) as response:
        yield events(response.iter_lines())


def test_the_feed_resumes_and_fits_its_schema(bridge, key):
    schema = get(bridge, "/api/audit/schema", key).json()
    assert schema == json.loads(bridge.cli("audit", "schema").stdout)
    with feed(bridge, key) as events:
        bridge.call("first")
        seen = next(each for each in events if '"first"' in each["data"])
    bridge.call("get_status")
    with feed(bridge, key, seen["id"]) as events:
        records = (json.loads(each["data"]) for each in events)
        missed = [next(each for each in records if "tool" in each) for _ in range(2)]
    assert [(each["kind"], each["tool"]) for each in missed] == [("call", "get_status"), ("result", "get_status")]
    for record in bridge.records():
        jsonschema.validate(record, schema)


def test_a_reader_that_stalls_holds_up_no_call_and_hears_of_the_gap(bridge, key):
    with feed(bridge, key) as events:
        bridge.call("first")
        seen = next(events)["id"]
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", bridge.port))
        stalled.sendall(
            f"GET /api/audit/stream HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n".encode()
        )
        for _ in range(150):
            assert "no tool" in bridge.call("unknown", texts=["x " * 4000] * 6)
        wait_until(lambda: len(bridge.records()) <= 110)
    with feed(bridge, key, seen) as events:
        gap, following = next(events), next(events)
    assert (gap["event"], json.loads(gap["data"])["after"]) == ("gap", seen)
    assert json.loads(following["data"])["tool"] == "unknown"


def test_a_key_has_only_so_many_feeds_and_closing_frees_them(bridge):
    headers = {"authorization": f"Bearer {bridge.key(allow='audit')['key']}"}
    with httpx2.Client(base_url=bridge.url, headers=headers, trust_env=False, timeout=30) as http:

        def status(stack):
            response = stack.enter_context(http.stream("GET", "/api/audit/stream"))
            if response.is_error:  # Unread, these would use up the client's connections.
                response.read()
            return response.status_code

        with ExitStack() as stack:
            assert [status(stack) for _ in range(17)] == [200] * 16 + [503]
        with ExitStack() as stack:
            for _ in range(16):
                wait_until(lambda: status(stack) == 200)


def test_the_consumer_in_the_docs_works(bridge, key, tmp_path):
    source = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/audit.md").read_text(), re.DOTALL)[1]
    assert len(source.splitlines()) <= 10
    with (tmp_path / "out").open("w") as out:
        consumer = subprocess.Popen([sys.executable, "-u", "-c", source, bridge.url], env={"KEY": key}, stdout=out)
    try:
        bridge.call("seen_by_ops")
        wait_until(lambda: "seen_by_ops not_found" in (tmp_path / "out").read_text())
    finally:
        consumer.terminate()
        consumer.wait()


def test_both_need_the_audit_grant(bridge, key):
    agent = bridge.key()["key"]
    assert [get(bridge, path, agent).status_code for path in ("/metrics", "/api/audit/stream")] == [403, 403]
    assert get(bridge, "/api/audit/stream", key, **{"last-event-id": "$"}).status_code == 400


def test_metrics_count_calls_and_machines(bridge, key):
    def samples():
        lines = get(bridge, "/metrics", key).text.splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    for _ in range(3):
        bridge.call("list_files")
    wait_until(lambda: samples().get('hawser_calls_total{tool="list_files",outcome="ok"}') == 3)
    found = wait_until(lambda: (now := samples())["hawser_audit_up"] and not now["hawser_audit_lag_seconds"] and now)
    assert found['hawser_machine_online{machine="local"}'] == found["hawser_audit_up"] == 1
    assert found['hawser_stream_pending{target="machine:local"}'] == 0
    assert found['hawser_call_duration_seconds_bucket{le="+Inf"}'] == found["hawser_call_duration_seconds_count"] >= 3
