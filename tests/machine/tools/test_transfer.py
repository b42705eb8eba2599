"""Files between machines, and `hawser push`."""

import hashlib
import json
import os
import random
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bus_schema.link import MAX_FRAME
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.machine.tools.transfer.file_names import safe_name
from services.machine.tools.transfer.receiving import MIN_PIECE, next_length
from tests.support.machines import JoinedMachine, Line
from tests.support.system import free_port, wait_until

MIB = 1 << 20
LINE_PORT = free_port()
SETTINGS = {"shell_hub": {"public_url": f"ws://127.0.0.1:{LINE_PORT}"}, "gateway": {"patience_sec": 80}}


@pytest.fixture(scope="module")
def line(bridge):
    with Line(bridge.hub_port, LINE_PORT) as line:
        yield line


@pytest.fixture(scope="module")
def laptop(bridge, line, tmp_path_factory):
    settings = {"files": {"transfer_max_mb": 100}}
    with (
        JoinedMachine(bridge, tmp_path_factory.mktemp("laptop"), settings=settings).login(allow="write").join() as made
    ):
        yield made


def content(size):
    return (random.Random(size).randbytes(min(size, MIB + 1)) * (size // MIB + 1))[:size]


@given(st.text(st.sampled_from("./\\-a :\0\n\x1b\u202eé\udc80"), max_size=400))
@example("../../.ssh/authorized_keys")
@example("é" * 300 + ".txt")
def test_any_name_becomes_one_plain_name(given):
    name = safe_name(given)
    assert name.strip(".") and name.isprintable() and not set(name) & set("/\\:") and name[0] != "-"
    assert len(name.encode()) <= 200


def test_pieces_shrink_while_they_queue_on_a_slow_line():
    assert next_length(1 << 16, 0.05, 0.04) == 1 << 17
    assert next_length(1 << 16, 0.5, 0.04) == 1 << 15
    assert next_length(MIN_PIECE, 9, 0.04) == MIN_PIECE


@pytest.mark.parametrize("size", [0, MAX_FRAME * 4 // 5, MAX_FRAME * 2])
def test_a_file_goes_both_ways_on_one_link_and_stays_out_of_redis(bridge, laptop, line, size):
    data, name, dials = content(size), f"{size}.bin", line.accepted
    (laptop.root / name).write_bytes(data)
    assert hashlib.sha256(data).hexdigest() in bridge.call("request_upload", laptop_path=name)
    assert not bridge.call("write_local_file", src=f"uploads/{name}", dst="back/").failed
    for path in (bridge.root / "uploads" / name, laptop.root / "back" / name):
        assert path.read_bytes() == data and stat.S_IMODE(path.stat().st_mode) == 0o644
        path.unlink()
    assert line.accepted == dials
    assert sum(path.stat().st_size for path in (bridge.home / "redis").rglob("*") if path.is_file()) < 20 * MIB
    assert not os.listdir(laptop.home / "transfers")


def test_a_transfer_goes_on_after_a_drop(bridge, laptop, line):
    (laptop.root / "cut.bin").write_bytes(data := content(24 * MIB))
    for tool, arguments in (
        ("request_upload", {"laptop_path": "cut.bin"}),
        ("write_local_file", {"src": "uploads/cut.bin", "dst": "cut2.bin"}),
    ):
        before, dials = line.passed, line.accepted
        line.cut_after = before + 16 * MIB
        assert not bridge.call(tool, **arguments).failed
        assert line.accepted > dials and line.passed - before < 32 * MIB
    assert (laptop.root / "cut2.bin").read_bytes() == data


def test_a_piece_that_is_asked_for_as_the_link_closes_is_asked_for_again(bridge, laptop, line):
    for number in range(12):
        (laptop.root / "often.bin").write_bytes(content(6 * MIB + number))
        line.cut_after = line.passed + (1 + number % 4) * MIB
        assert "Wrote" in bridge.call("request_upload", laptop_path="often.bin")


def test_other_calls_pass_a_transfer_on_a_slow_line_and_a_changed_file_is_not_saved(bridge, laptop, line):
    (laptop.root / "slow.bin").write_bytes(content(90 * MIB))
    (laptop.root / "note.txt").write_text("meanwhile")
    before, line.bytes_per_sec = line.passed, MIB
    with ThreadPoolExecutor() as pool:
        try:
            moving = pool.submit(bridge.call, "request_upload", laptop_path="slow.bin")
            wait_until(lambda: line.passed > before + MIB // 2)
            assert "meanwhile" in bridge.call("read_file", path="note.txt", machine="laptop")
            assert not moving.done()
            (laptop.root / "slow.bin").write_bytes(b"other")
        finally:
            line.bytes_per_sec = None
    assert "changed while" in moving.result() and not (bridge.root / "uploads" / "slow.bin").exists()


def test_uploads_never_replace_and_a_replaced_file_can_be_undone(bridge, laptop):
    (laptop.root / "a.tar.gz").write_text("old")
    with ThreadPoolExecutor() as pool:
        assert not any(pool.map(lambda _: bridge.call("request_upload", laptop_path="a.tar.gz").failed, range(3)))
    assert {path.name for path in (bridge.root / "uploads").glob("a*")} == {"a.tar.gz", "a-2.tar.gz", "a-3.tar.gz"}
    (bridge.root / "new.txt").write_text("new")
    wrote = bridge.call("write_local_file", src="new.txt", dst="a.tar.gz")
    assert (laptop.root / "a.tar.gz").read_text() == "new"
    assert not bridge.call("undo_change", id=wrote.split()[-1], machine="laptop").failed
    assert (laptop.root / "a.tar.gz").read_text() == "old"


def test_both_ends_keep_their_rules_and_the_keys(bridge, laptop):
    for folder in (laptop.root, laptop.user, bridge.root):
        (folder / "x.txt").write_text("x")
    (laptop.root / ".env").write_text("A=1")
    with (laptop.root / "huge").open("wb") as file:
        file.truncate(101 * MIB)
    assert "outside the roots" in bridge.call("request_upload", laptop_path="../x.txt")
    assert "sensitive" in bridge.call("request_upload", laptop_path=".env")
    assert "transfer_max_mb" in bridge.call("request_upload", laptop_path="huge")
    assert "outside the roots" in bridge.call("write_local_file", src="x.txt", dst="~/y.txt")
    assert "protected" in bridge.call("write_local_file", src=str(bridge.home / "secrets" / "agent"), dst="y.txt")
    assert "These are: laptop" in bridge.call("write_local_file", src="x.txt", dst="y.txt", machine="local")
    for allow, limits in (
        ("read", ()),
        ("write", ()),
        ("read,write", ("--machines", "local")),
        ("read,write", ("--machines", "laptop")),
        ("read,write", ("--roots", bridge.root)),
        ("read,write", ("--roots", laptop.root)),
    ):
        key = bridge.key(*limits, allow=allow)["key"]
        assert bridge.call("request_upload", key, laptop_path=str(laptop.root / "x.txt")).failed
        assert bridge.call("write_local_file", key, src=str(bridge.root / "x.txt"), dst="y.txt").failed
    assert not (laptop.root / "y.txt").exists() and not (bridge.root / "uploads" / "x.txt").exists()


def test_a_guarded_destination_asks_first_and_the_call_has_one_record_each_way(bridge, laptop):
    (bridge.root / "servers.json").write_text("{}")
    asking = threading.Thread(target=lambda: bridge.call("write_local_file", src="servers.json", dst=".mcp.json"))
    asking.start()
    (request,) = wait_until(lambda: bridge.json("approvals"))
    assert request["machine"] == "laptop" and not (laptop.root / ".mcp.json").exists()
    bridge.cli("approve", request["id"])
    asking.join()
    assert (laptop.root / ".mcp.json").read_text() == "{}"
    kinds = [each["kind"] for each in bridge.records(call=request["call"]) if each["kind"] != "approval"]
    assert kinds == ["call", "result"]


def test_push_goes_on_after_a_drop_and_tells_the_agents(bridge, laptop, new_machine):
    machine = new_machine(bridge)
    (machine.user / "big one.bin").write_bytes(data := content(20 * MIB))
    (machine.user / "empty").touch()
    with Line(bridge.port) as line:
        machine.login("--gateway", f"http://127.0.0.1:{line.port}", offers=(), allow="write")
        line.cut_after = 12 * MIB
        done = machine.cli("push", "big one.bin", "missing", ".", "empty", "--json", check=False)
        assert line.cut_after is None and line.passed < 30 * MIB
    assert done.returncode == 1 and "missing: No such file" in done.stderr and "pack it" in done.stderr
    assert [each["path"] for each in json.loads(done.stdout)] == ["uploads/big one.bin", "uploads/empty"]
    assert (bridge.root / "uploads" / "big one.bin").read_bytes() == data
    assert "uploads/big one.bin" in bridge.call("read_messages", all=True)


def test_a_push_is_checked(bridge):
    def push(key, name, data, claimed=None):
        claimed = claimed or data
        query = urlencode({"name": name, "size": len(claimed), "sha256": hashlib.sha256(claimed).hexdigest()})
        GatewayClient(bridge.url, key).open("PUT", f"/api/upload?{query}", data).close()
        return GatewayClient(bridge.url, key).rest(
            "POST", f"/api/upload/finish?{query}&request_id={os.urandom(4).hex()}"
        )

    assert push(bridge.own_key, "../../escape.txt", b"x") == {"path": "uploads/escape.txt"}
    for key, arguments, why in (
        (bridge.own_key, ("bad", b"abc", b"abd"), "hash"),
        (bridge.own_key, ("bad", b"abc", b"ab"), "More was sent"),
        (bridge.own_key, ("bad", b"ab", b"abc"), "Only 2 of 3"),
        (bridge.key("--enable-files", allow="chat")["key"], ("bad", b"x"), "grant 'write'"),
        (bridge.key("--machines", "laptop")["key"], ("bad", b"x"), "limited to laptop"),
    ):
        with pytest.raises(GatewayError, match=why):
            push(key, *arguments)
    assert not (bridge.root / "uploads" / "bad").exists()
