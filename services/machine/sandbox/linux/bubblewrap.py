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
from services.machine.fs.paths import is_within, overlap
from services.machine.sandbox.downloads import make_in_cache
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.inside.gate import libc
from services.machine.sandbox.inside.runner import LANDLOCK_CREATE
from services.machine.sandbox.launch import BARE_PYTHON, INSIDE
from services.machine.sandbox.layout import Layout, make_private_folders, write_given
from services.machine.sandbox.linux.seccomp import CALLS, system_call_filter
from services.machine.sandbox.package_managers import PnpmStore
from services.machine.sandbox.runner_client import RunnerClient
from services.machine.sandbox.toolchains import SYSTEM, is_within_any

GIVEN, RUNNER, CACHE = "/run/hawser/given", "/run/hawser/inside/runner.py", "/var/cache"
RESERVED = ("/proc", "/dev", "/etc", "/run", CACHE)
CARGO_DOWNLOADS = ("registry", "git")
IN_ETC = (
    *("alternatives", "ld.so.*", "nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf", "services"),
    *("protocols", "localtime", "timezone", "*-release", "debian_version", "mime.types", "magic", "fonts", "terminfo"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies", "pki/ca-trust"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "python3*", "perl", "java*", "php", "R", "texmf"),
    *("maven/m2.conf", "maven/logging", "manpath.config", "chromium.d", "ImageMagick*", "groff"),
)
"""Programs need these parts of /etc. The rest may hold passwords, which a sandbox of the superuser could read."""
LANDLOCK_WITH_SCOPES = 6


async def start(layout: Layout) -> tuple[RunnerClient, int]:
    """Returns the runner, and its process id as this machine sees it."""
    spec = layout.spec
    if spec.profile:
        raise NotStarted("shell.sandbox names a Seatbelt profile, which only macOS can use")
    bwrap = shutil.which("bwrap", path=search_path(spec.every_root))
    if not bwrap:
        raise NotStarted("bubblewrap is not installed")
    if os.uname().machine not in CALLS:
        raise NotStarted(f"there is no system call filter for {os.uname().machine}")
    mounts = await asyncio.to_thread(_prepare, layout)
    scoped = spec.network and libc.syscall(LANDLOCK_CREATE, None, ctypes.c_size_t(0), 1) >= LANDLOCK_WITH_SCOPES
    with ExitStack() as files:
        rules, options, info = (files.enter_context(TemporaryFile(buffering=0, dir=spec.private)) for _ in range(3))
        words = ["--unshare-all", "--unshare-user", *(["--share-net"] if spec.network else []), "--cap-drop", "ALL"]
        words += ["--as-pid-1", "--die-with-parent", "--new-session", "--seccomp", str(rules.fileno())]
        words += ["--info-fd", str(info.fileno()), *mounts]
        rules.write(system_call_filter(unix_sockets=scoped or not spec.network))
        options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        rules.seek(0)
        options.seek(0)
        argv = [bwrap, "--args", str(options.fileno()), *BARE_PYTHON, RUNNER, *(["--scoped"] if scoped else [])]
        runner = await RunnerClient(argv, _variables(layout), [rules.fileno(), options.fileno(), info.fileno()]).ready()
        info.seek(0)
        return runner, json.load(info)["child-pid"]


def _home() -> str:
    """The private home lies where the owner's does, so that toolchains find themselves."""
    home = os.path.realpath(Path.home())
    return home if home != "/" and not is_within_any(home, SYSTEM) else "/home/agent"


def _variables(layout: Layout) -> dict[str, str]:
    variables = layout.variables(_home(), "/tmp", CACHE, GIVEN)
    if store := _mountable_store(layout):
        variables |= store.variables
    if cargo := _cargo_home(layout):
        variables |= {"CARGO_HOME": cargo, "CARGO_INSTALL_ROOT": f"{CACHE}/cargo"}
    return variables | layout.environment


def _cargo_home(layout: Layout) -> str:
    """Cargo rebuilds each crate whose path has changed, so links give a key's own crates the paths of the owner's."""
    cargo = f"{_home()}/.cargo"
    return cargo if f"{cargo}/bin" in layout.programs else ""


def _mountable_store(layout: Layout) -> PnpmStore | None:
    """The store must cover nothing that commands need, and a read-only folder must have a place for it."""
    store = layout.store
    if not store or any(overlap(store.path, each) for each in (*SYSTEM, *RESERVED, *layout.writable)):
        return None
    if any(is_within(each, store.path) for each in (_home(), "/tmp", "/var/tmp", *layout.readable, *layout.programs)):
        return None
    return store if os.path.isdir(store.path) or not layout.shows(store.path) else None


def _prepare(layout: Layout) -> list[str]:
    """Makes the private folders, and returns bubblewrap's arguments for all mounts."""
    private = layout.spec.private
    make_private_folders(layout.spec)
    name = "agent"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    write_given(private / "given/passwd", f"{name}:x:{os.getuid()}:{os.getgid()}::{_home()}:/bin/bash\n")
    write_given(private / "given/group", f"{name}:x:{os.getgid()}:\n")
    parts = {"/tmp": "tmp", "/var/tmp": "tmp", CACHE: "cache", _home(): "home"}
    private_mounts = {point: private / part for point, part in parts.items() if not layout.shows(point)}
    if store := _mountable_store(layout):
        private_mounts[store.path] = private / "store"

    plan = {point: ["--bind", str(folder)] for point, folder in private_mounts.items()}
    plan |= {"/proc": ["--proc"], "/dev": ["--dev"], GIVEN: ["--ro-bind", str(private / "given")]}
    plan |= {os.path.dirname(RUNNER): ["--ro-bind", str(INSIDE)]}
    plan |= {f"/etc/{each}": ["--ro-bind", str(private / "given" / each)] for each in ("passwd", "group")}
    system = [*SYSTEM, *(*glob.glob(f"/etc/{each}") for each in IN_ETC)]
    for path in system:
        if os.path.exists(path) and not layout.shows(path):
            plan[path] = ["--symlink", os.readlink(path)] if _is_plain_link(path) else ["--ro-bind", path]
    plan |= {path: ["--ro-bind", path] for path in layout.programs + layout.readable}
    plan |= {path: ["--bind", path] for path in layout.writable}
    if cargo := _cargo_home(layout):
        for part in CARGO_DOWNLOADS:
            plan.setdefault(f"{cargo}/{part}", ["--symlink", f"{CACHE}/cargo/{part}"])
            with suppress(OSError):
                make_in_cache(private / "cache", Path("cargo", part))
    for link, target in layout.links.items():
        if not layout.shows(link) and not is_within_any(link, system):
            plan.setdefault(link, ["--symlink", target])

    # The superuser needs no capability to write under /proc/sys.
    sealed = ["/proc"] if "/" in plan else ["/proc", "/"]
    for path in list(plan):
        if step := _first_step(path, private_mounts):
            plan.setdefault(step, ["--tmpfs"])
            if plan[step] == ["--tmpfs"] and path in layout.writable + layout.readable:
                sealed.append(step)  # A write beside a root must fail, not vanish.
    words = [*(*plan[path], path) for path in sorted(plan, key=lambda each: each.split("/"))]
    return words + [*("--remount-ro", path) for path in dict.fromkeys(sealed)]


def _is_plain_link(path: str) -> bool:
    return os.path.islink(path) and os.path.realpath(path).startswith("/usr/")


def _first_step(path: str, private_mounts: dict[str, Path]) -> str:
    """Returns the first name on the way to `path` in a private folder, and removes any link that a command left."""
    point = max((point for point in private_mounts if point != path and is_within(path, point)), key=len, default="")
    if not point:
        return ""
    name = path[len(point) + 1 :].split("/")[0]
    left = private_mounts[point] / name
    if left.is_symlink() or left.is_file():
        left.unlink()
    return f"{point}/{name}"
