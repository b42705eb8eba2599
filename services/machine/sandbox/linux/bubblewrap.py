"""Starts a runner in bubblewrap. Nothing of the machine is there but what the layout names."""
# ruff: noqa: E402

import asyncio
import ctypes
import glob
import json
import os
import pwd
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile

assert sys.platform == "linux"

from services.lib.tools import NotStarted
from services.machine.fs.paths import is_within
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.inside.runner import LANDLOCK_CREATE
from services.machine.sandbox.launch import BARE_PYTHON, INSIDE
from services.machine.sandbox.layout import Layout, furnish, give
from services.machine.sandbox.linux.seccomp import CALLS, system_call_filter
from services.machine.sandbox.runner_client import Resident
from services.machine.sandbox.toolchains import SYSTEM

GIVEN, RUNNER, CACHE = "/run/hawser/given", "/run/hawser/runner.py", "/var/cache"
IN_ETC = (
    *("alternatives", "ld.so.*", "nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf", "services"),
    *("protocols", "localtime", "timezone", "*-release", "debian_version", "mime.types", "magic", "fonts", "terminfo"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies", "pki/ca-trust"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "python3*", "perl", "java*", "php", "R", "texmf"),
    *("maven/m2.conf", "maven/logging", "chromium.d", "ImageMagick*", "groff"),
)
"""What programs need of /etc. The rest may hold passwords, which a sandbox of the superuser could read."""
LANDLOCK_WITH_SCOPES = 6


async def start(layout: Layout) -> tuple[Resident, int]:
    """The runner, and its process id as this machine sees it."""
    if not (bwrap := shutil.which("bwrap", path=search_path(layout.wish.every_root))):
        raise NotStarted("bubblewrap is not installed")
    if os.uname().machine not in CALLS:
        raise NotStarted(f"there is no system call filter for {os.uname().machine}")
    mounts, network = await asyncio.to_thread(_prepare, layout), layout.wish.network
    scoped = network and ctypes.CDLL(None).syscall(LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1) >= LANDLOCK_WITH_SCOPES
    with ExitStack() as files:
        private = layout.wish.private
        rules, options, info = (files.enter_context(TemporaryFile(buffering=0, dir=private)) for _ in range(3))
        words = ["--unshare-all", "--unshare-user", *["--share-net"] * network, "--cap-drop", "ALL", "--as-pid-1"]
        words += ["--die-with-parent", "--new-session", "--seccomp", str(rules.fileno())]
        words += ["--info-fd", str(info.fileno()), *mounts]
        rules.write(system_call_filter(unix_sockets=scoped or not network))
        options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        rules.seek(0)
        options.seek(0)
        argv = [bwrap, "--args", str(options.fileno()), *BARE_PYTHON, RUNNER, *["--scoped"] * scoped]
        resident = Resident(argv, [rules.fileno(), options.fileno(), info.fileno()])
        await resident.ready()
        info.seek(0)
        return resident, json.load(info)["child-pid"]


def variables(layout: Layout) -> dict[str, str]:
    return layout.variables(_home(), "/tmp", CACHE, GIVEN)


def _home() -> str:
    """The private home lies where the owner's does, so that toolchains find themselves."""
    home = os.path.realpath(Path.home())
    return home if home != "/" and not any(is_within(home, each) for each in SYSTEM) else "/home/agent"


def _prepare(layout: Layout) -> list[str]:
    private, name = layout.wish.private, "agent"
    furnish(layout, GIVEN)
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    give(private, "passwd", f"{name}:x:{os.getuid()}:{os.getgid()}::{_home()}:/bin/bash\n")
    give(private, "group", f"{name}:x:{os.getgid()}:\n")
    own = {"/tmp": private / "tmp", "/var/tmp": private / "tmp", CACHE: private / "cache", _home(): private / "home"}
    own = {place: folder for place, folder in own.items() if not layout.shows(place)}

    plan: dict[str, list[str]] = {place: ["--bind", str(folder)] for place, folder in own.items()}
    plan |= {"/proc": ["--proc"], "/dev": ["--dev"], GIVEN: ["--ro-bind", str(private / "given")]}
    plan |= {RUNNER: ["--ro-bind", str(INSIDE / "runner.py")]}
    plan |= {f"/etc/{each}": ["--ro-bind", str(private / "given" / each)] for each in ("passwd", "group")}
    system = [*SYSTEM, *(path for each in IN_ETC for path in glob.glob(f"/etc/{each}"))]
    for path in system:
        if os.path.exists(path) and not layout.shows(path):
            plan[path] = ["--symlink", os.readlink(path)] if _is_plain_link(path) else ["--ro-bind", path]
    plan |= {path: ["--ro-bind", path] for path in layout.programs + layout.readable}
    plan |= {path: ["--bind", path] for path in layout.writable}
    for link, target in layout.links.items():
        if not layout.shows(link) and not any(is_within(link, path) for path in system):
            plan.setdefault(link, ["--symlink", target])

    sealed = ["/proc", *["/"] * ("/" not in plan)]  # The superuser needs no capability to write under /proc/sys.
    for path in list(plan):
        if step := _step_into(path, own):
            plan.setdefault(step, ["--tmpfs"])
            if plan[step] == ["--tmpfs"] and path in layout.writable + layout.readable:
                sealed.append(step)  # A write beside a root must fail, not vanish.
    words = [word for path in sorted(plan, key=lambda each: each.split("/")) for word in (*plan[path], path)]
    return words + [word for path in dict.fromkeys(sealed) for word in ("--remount-ro", path)]


def _is_plain_link(path: str) -> bool:
    return os.path.islink(path) and os.path.realpath(path).startswith("/usr/")


def _step_into(path: str, own: dict[str, Path]) -> str:
    """The first name on the way to `path` inside a private folder, cleared of any link that a command left there."""
    place = max((place for place in own if place != path and is_within(path, place)), key=len, default="")
    if not place:
        return ""
    name = path[len(place) + 1 :].split("/")[0]
    left = own[place] / name
    if left.is_symlink() or left.is_file():
        left.unlink()
    return f"{place}/{name}"
