"""`hawser roots`, and `hawser up` in a second project."""

import os
import pty
import re

import pytest

from tests.support.bridge import Bridge
from tests.support.system import wait_until


@pytest.fixture
def bridge(tmp_path):
    bridge = Bridge(tmp_path)
    bridge.second = bridge.base / "sécond project"
    bridge.second.mkdir()
    (bridge.second / "f").write_text("there")
    yield bridge
    bridge.stop()


def reaches(bridge):
    by_tool = not bridge.call("read_file", path=str(bridge.second / "f")).failed
    assert by_tool == ("there" in bridge.call("local_shell", command=f"cat '{bridge.second}/f'"))
    return by_tool


def test_a_root_is_added_and_removed_although_a_flag_gave_the_first(bridge):
    assert "No bridge is running" in bridge.cli("roots", check=False).stderr
    bridge.start("--root", str(bridge.root))
    assert not reaches(bridge)
    bridge.cli("roots", "add", ".", cwd=bridge.second)
    assert reaches(bridge) and bridge.json("roots") == [str(bridge.root), str(bridge.second)]
    for action, folder, why in (
        ("add", "nowhere", "not a folder"),
        ("add", bridge.home, "protected"),
        ("remove", bridge.user, "not a root"),
    ):
        assert why in bridge.cli("roots", action, folder, check=False).stderr
    job = re.search(r"job_\w+", bridge.call("local_shell", command="touch began; sleep 600", background=True))[0]
    wait_until((bridge.root / "began").exists)
    bridge.cli("roots", "remove", bridge.second)
    wait_until(lambda: "out of the roots" in bridge.call("get_job", id=job))
    assert not reaches(bridge)
    assert "the only root" in bridge.cli("roots", "remove", ".", check=False).stderr
    assert [each["detail"].split()[1] for each in bridge.records(kind="settings")] == ["add", "remove"]


def test_up_in_another_folder_offers_to_add_it(bridge):
    bridge.start()
    said = bridge.cli("up", cwd=bridge.second, check=False)
    assert said.returncode == 1 and f"hawser roots add '{bridge.second}'" in said.stderr and not reaches(bridge)
    assert "roots add" not in bridge.cli("up", cwd=bridge.user, check=False).stderr
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        for answer in (b"\n", b"y\n"):
            os.write(keys.fileno(), answer)
            bridge.cli("up", cwd=bridge.second, stdin=stdin, check=False)
            assert reaches(bridge) == (answer == b"y\n")
    bridge.stop()
    bridge.start()
    assert not reaches(bridge)
    bridge.cli("roots", "add", bridge.second)
    bridge.configure({"files": {"roots": [str(bridge.root)]}})
    wait_until(lambda: bridge.call("read_file", path=str(bridge.second / "f")).failed)
