import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.system import wait_until


def request(bridge, name, kind="risk", key=None):
    """Makes a call that asks. Returns its job and its approval."""
    job = re.search(r"job_\w+", bridge.call("errand", key, name=name, ask=kind, background=True))[0]
    (approval,) = wait_until(lambda: [each for each in bridge.json("approvals") if each["preview"] == f"run {name}"])
    return job, approval


def result_of(bridge, job, key=None):
    return bridge.call("get_job", key, id=job, timeout_sec=60)


def test_a_request_survives_a_restart_and_runs_once_when_approved(bridge, errands):
    job, approval = request(bridge, "\x1b[2Kwanted")
    shown = bridge.cli("approvals").stdout
    assert "owner" in shown and "it is risky" in shown and "| run \\x1b[2Kwanted" in shown
    bridge.kill("gateway", "redis")
    bridge.wait_healthy()
    wait_until(lambda: f"hawser approve {approval['id']}" in bridge.call("get_job", id=job, timeout_sec=0))
    assert not errands.ran
    bridge.cli("approve", approval["id"])
    assert result_of(bridge, job) == "ran \x1b[2Kwanted"
    assert "it was answered" in bridge.cli("approve", approval["id"], check=False).stderr
    assert len(errands.ran) == 1
    steps = [(each["kind"], each.get("outcome")) for each in bridge.records(call=approval["call"])]
    assert steps == [("call", None), ("approval", "asked"), ("approval", "approved"), ("result", "ok")]


def test_a_denial_brings_its_reason_to_the_agent(bridge, errands):
    job, approval = request(bridge, "denied")
    bridge.cli("deny", approval["id"], "--reason", "keep the logs")
    result = result_of(bridge, job)
    assert result.failed and "keep the logs" in result
    assert "denied" not in errands.ran


def test_an_allowance_covers_one_kind_of_one_key_until_withdrawn(bridge, errands):
    _, approval = request(bridge, "first", "tidy")
    bridge.cli("approve", approval["id"], "--for", "1h")
    assert bridge.call("errand", name="second", ask="tidy") == "ran second"
    request(bridge, "other kind", "wreck")
    request(bridge, "other key", "tidy", bridge.key()["key"])
    (allowance,) = bridge.json("approvals", "--allowances")
    bridge.cli("deny", allowance["id"])
    request(bridge, "third", "tidy")
    assert not {"other kind", "other key", "third"} & set(errands.ran)


def test_revoking_a_key_withdraws_its_requests(bridge, errands):
    key = bridge.key()
    _, approval = request(bridge, "revoked", key=key["key"])
    bridge.cli("key", "revoke", key["id"])
    wait_until(lambda: bridge.records(kind="result", call=approval["call"], outcome="stopped"))
    assert bridge.cli("approve", approval["id"], check=False).returncode == 1


def test_a_request_is_announced_and_denied_when_nobody_answers(bridge, errands, tmp_path):
    posted = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.handle_request, daemon=True).start()
        told = tmp_path / "told.json"
        command = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write(sys.stdin.read())", str(told)]
        url = f"http://127.0.0.1:{hook.server_port}/"
        bridge.configure({"approvals": {"timeout_sec": 1, "notify_command": command, "notify_url": url}})
        bridge.kill("gateway")
        bridge.wait_healthy()
        result = bridge.call("errand", name="late $(x)", ask="risk")
        wait_until(lambda: posted)
    assert result.failed and "did not answer" in result
    assert json.loads(told.read_text())["preview"] == posted[0]["preview"] == "run late $(x)"
    assert "late $(x)" not in errands.ran
