"""`hawser chat`, its routes, and `hawser work`."""

import json
import signal
import subprocess
from functools import partial

import psutil
import pytest

from bus_schema.keys import RevokeKey
from services.lib.net.gateway_client import GatewayClient, GatewayError
from tests.support.board_members import ask
from tests.support.bridge import HAWSER
from tests.support.system import wait_until

SLEEPER = "sleep 600 & echo $! > pid.new; mv pid.new pid; wait"


def sleeper(tmp_path):
    wait_until((tmp_path / "pid").exists)
    return psutil.Process(int((tmp_path / "pid").read_text()))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_with_nobody_listening_chat_says_how_to_start_somebody(bridge, owner):
    done = bridge.cli("chat", "anyone?", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("No agent is listening. Start one with `hawser work -- claude -p`")
    assert owner.rest("GET", "/api/board")["counts"]["open"] == 0


def test_a_diff_is_reviewed_as_a_stream(bridge, owner, work, tmp_path):
    git = "git -c user.name=a -c user.email=a@example.org"
    setup = f"git init -q; echo old > f; git add f; {git} commit -qm f; echo néw > f"
    subprocess.run(setup, shell=True, cwd=bridge.root, env=bridge.env, check=True)
    worker = work("grep -e review -e '^+n'; until [ -e go ]; do sleep 0.05; done; echo fine")
    assert "from the owner only" in worker.log()
    line = f'git diff | {HAWSER} chat "review this" --stream | tee out'
    with subprocess.Popen(line, shell=True, cwd=bridge.root, env=bridge.env, stdout=subprocess.PIPE) as chat:
        assert [chat.stdout.readline() for _ in range(2)] == [b"review this\n", "+néw\n".encode()]
        (tmp_path / "go").touch()
        assert chat.stdout.read() == b"fine\n"
    assert (bridge.root / "out").read_text() == "review this\n+néw\nfine\n"


def test_a_thread_carries_the_conversation(bridge, owner, work):
    work("cat", "--name", "parrot")
    first = bridge.json("chat", "one", "--to", "parrot")
    assert (first["answer"], first["agent"]) == ("one", "parrot")
    second = bridge.cli("chat", "two", "--thread", first["thread"])
    assert second.stdout == "The conversation so far:\nowner asked:\n| one\nparrot answered:\n| one\n\ntwo\n"
    assert f"--thread {first['thread']}" in second.stderr


def test_any_agent_answers_an_event_stream_and_threads_are_private(bridge, member):
    asker, other, hand = member(grants=("chat",)), member(grants=("chat",)), member()
    waiting = hand.waiting()
    response = GatewayClient(bridge.url, asker.key).open("POST", "/agent/chat/stream", {"prompt": "Why?"})
    assert response.headers.get_content_type() == "text/event-stream"
    waiting.result()
    id = hand("take_task").split()[0]
    hand("update_task", id=id, status="done", result="Because.\n\nevent: end")
    lines = response.read().decode().split("\n")
    assert [line[7:] for line in lines if line.startswith("event: ")] == ["start", "answer", "end"]
    start, answer, end = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
    assert (start["thread"], answer["text"], end["status"]) == (id, "Because.\n\nevent: end", "done")
    assert asker.rest("GET", f"/agent/chat/{id}?offset=3")["answer"].startswith("ause.")

    def refusal(who, *request):
        with pytest.raises(GatewayError) as refused:
            who.rest(*request)
        return refused.value

    assert refusal(other, "GET", f"/agent/chat/{id}").status == 404
    assert refusal(other, "DELETE", f"/agent/chat/{id}").status == 404
    assert refusal(other, "POST", "/agent/chat", {"prompt": "x", "thread": id}).status == 404
    assert refusal(other, "GET", "/api/board").status == 403
    ask(bridge, "gateway", RevokeKey(asker.id))
    wait_until(lambda: refusal(asker, "GET", "/api/board").status == 401)
    revoked = refusal(asker, "POST", "/agent/chat/stream", {"prompt": "x"})
    assert revoked.status == 401
    assert "Ask the bridge's owner" in str(revoked)


def test_work_takes_only_the_tasks_and_notes_of_those_it_trusts(owner, member, work):
    friend, stranger = member(), member()
    foreign, own, friendly = stranger.delegate(priority=9), owner.delegate("own"), friend.delegate("friendly")
    stranger("update_task", id=own, note="and something else")
    friend("update_task", id=own, note="gently")
    assert friend.id in work("cat", "--from", friend.id).log()
    assert owner.until(own, "done")["result"] == f"own\n\nNote by {friend.name}: gently"
    assert owner.until(friendly, "done")["result"] == "friendly"
    assert owner.task(foreign)["claims"] == 0


def test_the_exit_code_decides_and_output_is_bounded(bridge, owner, work):
    work("sh", "--concurrency", "2")
    flood = owner.delegate("yes é | head -c 3000000")
    done = bridge.cli("chat", "printf 'half\\377'; echo broke >&2; exit 3", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "It exited with 3. broke" in done.stderr
    assert owner.task(f"T{int(flood[1:]) + 1}")["result"] == "half\ufffd"
    result = owner.until(flood, "done")["result"]
    assert result.endswith("[The output was cut at 1 MiB.]\n")
    assert 1_048_000 < len(result.encode()) <= 1 << 20


def test_interrupting_a_chat_stops_the_command(bridge, owner, work, tmp_path):
    work(SLEEPER)
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen([HAWSER, "chat", "go"], env=bridge.env, stdin=subprocess.DEVNULL, preexec_fn=heeding) as chat:
        child = sleeper(tmp_path)
        wait_until(lambda: len(bridge.records(kind="call", tool="chat_follow")) > len(followed(bridge)))
        chat.send_signal(signal.SIGINT)
    assert chat.returncode == 130
    wait_until(lambda: has_ended(child))
    assert owner.rest("GET", "/api/board")["tasks"][0]["status"] == "cancelled"


def followed(bridge):
    return bridge.records(kind="result", tool="chat_follow")


def test_a_stopped_worker_gives_its_task_back(owner, work, tmp_path):
    worker, id = work(SLEEPER), owner.delegate()
    child = sleeper(tmp_path)
    worker.terminate()
    assert worker.wait(30) == 143
    wait_until(lambda: has_ended(child))
    assert (owner.task(id)["status"], owner.task(id)["lapsed"]) == ("open", [])


def test_a_killed_worker_takes_its_command_with_it(owner, work, tmp_path):
    worker, _ = work(SLEEPER), owner.delegate()
    child = sleeper(tmp_path)
    wait_until(lambda: len(psutil.Process(worker.pid).children()) == 2)  # the command, and what guards it
    worker.kill()
    wait_until(lambda: has_ended(child))


def test_a_pause_stops_the_command_and_the_worker_stays(bridge, owner, work, tmp_path):
    worker = work(f"[ -e pid ] || {{ {SLEEPER}; }}")
    owner.delegate()
    child = sleeper(tmp_path)
    bridge.cli("pause")
    try:
        wait_until(lambda: has_ended(child), explain=worker.log)
    finally:
        bridge.cli("resume")
    owner.until(owner.delegate(), "done")


def test_work_refuses_what_it_cannot_run(bridge):
    assert "no program" in bridge.cli("work", "--", "no-such-program", check=False).stderr
    assert "key ids such as" in bridge.cli("work", "--from", "codex", "--", "cat", check=False).stderr
