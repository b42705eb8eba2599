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
    start: list[str]
    stop: list[str]
    prepare: list[str] | None = None


def start_detached(command: list[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts a process that outlives this terminal."""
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
        path = Path.home() / "Library" / "LaunchAgents" / f"{AGENT}.plist"
        domain = f"gui/{os.getuid()}"
        start = ["launchctl", "bootstrap", domain, str(path)]
        return Service(path, launchd_agent(command, variables), start, ["launchctl", "bootout", f"{domain}/{AGENT}"])
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user", UNIT)
    start, stop = (["systemctl", "--user", action, "--now", UNIT] for action in ("enable", "disable"))
    return Service(path, systemd_unit(command, variables), start, stop, ["systemctl", "--user", "daemon-reload"])


def systemd_unit(command: list[str], variables: dict[str, str]) -> bytes:
    # The supervisor restarts a daemon that crashed. Where it exits by itself, as on revocation, it must stay down.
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
    program = {"ProgramArguments": command, "EnvironmentVariables": variables, "WorkingDirectory": str(Path.home())}
    return plistlib.dumps({"Label": AGENT, "RunAtLoad": True, "KeepAlive": {"Crashed": True}} | program)
