"""All that differs between Linux, macOS and Windows in starting the daemon."""

import os
import plistlib
import subprocess
import sys
from pathlib import Path
from typing import IO, NamedTuple

UNIT = "hawser-agent-shell.service"
AGENT = "dev.hawser.agent-shell"


class Service(NamedTuple):
    path: Path
    content: bytes
    prepare: list[list[str]]
    start: list[list[str]]
    stop: list[list[str]]


def start_detached(command: list[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    """A process that outlives this terminal."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, creationflags=flags
    )


def user_service(command: list[str], variables: dict[str, str]) -> Service:
    if sys.platform == "win32":
        raise OSError("Windows has no user services. Have Task Scheduler run `hawser agent-shell` at log-on.")
    if sys.platform == "darwin":
        path, domain = Path.home() / "Library" / "LaunchAgents" / f"{AGENT}.plist", f"gui/{os.getuid()}"
        start, stop = ["launchctl", "bootstrap", domain, str(path)], ["launchctl", "bootout", f"{domain}/{AGENT}"]
        return Service(path, launchd_agent(command, variables), [], [start], [stop])
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user", UNIT)
    actions = (["daemon-reload"], ["enable", "--now", UNIT], ["disable", "--now", UNIT])
    return Service(path, systemd_unit(command, variables), *([["systemctl", "--user", *each]] for each in actions))


def systemd_unit(command: list[str], variables: dict[str, str]) -> bytes:
    # The keeper restarts a daemon that crashed. Where it exits by itself, as on revocation, it must stay down.
    lines = [
        "[Unit]",
        "Description=Hawser: this machine's daemon",
        "",
        "[Service]",
        f"ExecStart={' '.join(_quoted(word).replace('$', '$$') for word in command)}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        "Restart=on-abnormal",
        "RestartSec=2",
        "KillMode=mixed",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return os.fsencode("\n".join(lines) + "\n")


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(each):02x}" if each in '"\\' or each < " " else each for each in word)
    return '"' + escaped.replace("%", "%%") + '"'


def launchd_agent(command: list[str], variables: dict[str, str]) -> bytes:
    return plistlib.dumps(
        {
            "Label": AGENT,
            "ProgramArguments": command,
            "EnvironmentVariables": variables,
            "WorkingDirectory": str(Path.home()),
            "RunAtLoad": True,
            "KeepAlive": {"Crashed": True},
        }
    )
