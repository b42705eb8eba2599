"""What undo costs in a large tree. `python -m scripts.benchmark.trees FILES` runs it alone, at another size."""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from scripts.benchmark.table import HEAD, row
from tests.support.bridge import Bridge

FILES = 200_000


def make_tree(top, files):
    for n in range(files):
        folder = f"{top}/d{n // 2500}/e{n // 50}"
        if not n % 50:
            os.makedirs(folder)
        with open(f"{folder}/m{n}.py", "wb", buffering=0) as file:
            file.write(b"def function_%d(value):\n    return value\n" % n * 5)


def _ms(work):
    os.sync()
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def _call(bridge, tool, holds, /, **arguments):
    result = bridge.call(tool, **arguments)
    while job := re.match(r"(job_\w+) is still running", result):
        result = bridge.call("get_job", id=job[1])
    assert holds in result, result[:500]


def _first_command_ms(bridge, command):
    """Each round begins with a bridge that has just started and has kept nothing yet."""
    bridge.stop()
    for file in bridge.home.glob("undo.db*"):
        file.unlink()
    os.sync()
    bridge.start()
    _call(bridge, "list_files", "tree")
    return _ms(partial(_call, bridge, "local_shell", "[exit 0", command=command))


def _git_add_ms(base, root):
    git = ["git", "--git-dir", tempfile.mkdtemp(dir=base), "--work-tree", root]
    subprocess.run([*git, "init", "--quiet"], check=True)
    return _ms(partial(subprocess.run, [*git, "add", "-A"], check=True))


def _remove_ms(base, files):
    make_tree(base / "copy", files)
    return _ms(partial(subprocess.run, ["rm", "-rf", base / "copy"], check=True))


def _and_undo_ms(bridge, tool, holds, **arguments):
    def both():
        _call(bridge, tool, holds, **arguments)
        assert not (bridge.root / "tree").exists()
        _call(bridge, "undo_change", "Undid")

    took = _ms(both)
    assert (bridge.root / "tree/d0/e0/m0.py").read_bytes().startswith(b"def function_0")
    return took


def trees(base, files=FILES):
    bridge = Bridge(base / "ours")
    make_tree(bridge.root / "tree", files)
    add, remove = partial(_git_add_ms, base, bridge.root), partial(_remove_ms, base, files)
    try:
        reading = partial(_first_command_ms, bridge, "ls tree")
        writing = partial(_first_command_ms, bridge, "echo $RANDOM > first.txt")
        row(f"first command in {files:,} files, if it only reads", " ms", reading, "`git add -A`", add)
        row(f"first command in {files:,} files", " ms", writing, "`git add -A`", add, at_most=1)
        delete = partial(_and_undo_ms, bridge, "delete_file", "Undo id", path="tree", recursive=True)
        row("delete that tree, and undo it", " ms", delete, "`rm -rf`", remove, at_most=2)
        move = partial(_and_undo_ms, bridge, "move_path", "Moved", src="tree", dst="moved")
        row("move that tree, and undo it", " ms", move, "`rm -rf`", remove, at_most=2)
    finally:
        bridge.stop()


if __name__ == "__main__":
    print(HEAD)
    with tempfile.TemporaryDirectory(prefix="hawser-bench-", dir="/var/tmp") as scratch:
        trees(Path(scratch), int(sys.argv[1]))
