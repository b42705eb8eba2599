"""Ends the processes that this one started once it is gone, even after `kill -9`."""

import subprocess
from dataclasses import dataclass

# Its input closes when this process dies. If `$4` then succeeds, another process has taken the target over.
_SCRIPT = """
trap '' TERM HUP INT
read _
sleep "$2"
eval "$4" && exit
kill -s TERM -- "$1" && kill -s CONT -- "$1" && sleep "$3" && kill -s KILL -- "$1"
"""


@dataclass
class Reaper:
    """This shell outlives its parent, and leads a process group whose id is `pid`. It does not run on Windows."""

    grace_sec: float
    """It waits this long between SIGTERM and SIGKILL."""
    target: int = 0
    """It ends this, as `kill` takes it: a process, the negative id of a group, or 0 for its own group."""
    wait_sec: float = 0
    unless: str = "false"
    """This shell command is run after `wait_sec`. If it succeeds, the target is spared."""

    def __post_init__(self) -> None:
        arguments = map(str, (self.target, self.wait_sec, self.grace_sec, self.unless))
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "hawser-reaper", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.pid = self._shell.pid

    def fileno(self) -> int:
        """A forked child must close this descriptor, or the reaper would wait for that child too."""
        assert self._shell.stdin
        return self._shell.stdin.fileno()

    def dismiss(self) -> None:
        """Ends the reaper, and leaves its target alone."""
        self._shell.kill()
        self._shell.communicate()
