"""The sandbox on macOS. Its rules match names, so they hold for those that appear later too."""
# ruff: noqa: E402

import asyncio
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

assert sys.platform != "win32"

from services.machine.fs import git_config, guarded
from services.machine.sandbox.launch import INSIDE
from services.machine.sandbox.layout import Layout, make_private_folders
from services.machine.sandbox.runner_client import RUNNER_ARGV, RunnerClient

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Applications/Xcode.app"),
    *("/private/etc/ssl", "/private/etc/hosts", "/private/etc/services", "/private/etc/protocols"),
    *("/private/var/db/timezone", "/private/var/select", "/private/var/run/resolv.conf", "/dev/fd"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/dtracehelper")
SERVICES = ("com.apple.system.opendirectoryd.libinfo", "com.apple.system.logger", "com.apple.bsd.dirhelper")
NETWORK_SERVICES = ("com.apple.trustd.agent", "com.apple.SystemConfiguration.configd", "com.apple.networkd")
BASE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem pseudo-tty)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read* (literal "/"))"""


async def open_sandbox(layout: Layout) -> RunnerClient:
    spec = layout.spec
    home, tmp, cache, given = (str(spec.private / name) for name in ("home", "tmp", "cache", "given"))
    await asyncio.to_thread(make_private_folders, spec, given)
    rules = ["-f", os.path.abspath(os.path.expanduser(spec.profile))] if spec.profile else ["-p", profile(layout)]
    # The home is elsewhere here, so toolchains must be told where they are.
    homes = {"RUSTUP_HOME": str(Path.home() / ".rustup"), "PYENV_ROOT": str(Path.home() / ".pyenv")}
    environment = homes | layout.variables(home, tmp, cache, given)
    return await RunnerClient(["/usr/bin/sandbox-exec", *rules, *RUNNER_ARGV], environment).ready()


def profile(layout: Layout) -> str:
    """Of the rules that match, the last decides."""
    path_rules = layout.spec.path_rules
    trees = _under(layout.writable + layout.readable)
    own = _under(str(layout.spec.private / name) for name in ("home", "tmp", "cache"))
    above = {str(parent) for path in (*path_rules.protected, *path_rules.read_only) for parent in Path(path).parents}
    git = f"/{_pattern('.git')}(/(.*/)?({'|'.join(map(_pattern, git_config.GIT_CONTROLS))})(/.*)?)?$"
    services = SERVICES + NETWORK_SERVICES if layout.spec.network else SERVICES
    rules = [
        BASE,
        _rule("allow mach-lookup", _each("global-name", services)),
        _rule("allow file-read*", _under([*SYSTEM, *layout.programs, *layout.readable, str(INSIDE)])),
        _rule("allow file-read* file-write-data file-ioctl", _each("literal", DEVICES) + _under(["/dev/fd"])),
        _rule("allow file-read* file-write*", _under(layout.writable)),
        _within("deny file-write*", trees, _each("regex", [git]) + _names(guarded.ASK_TO_WRITE, "(/|$)")),
        _rule("deny file-write*", _under(path_rules.read_only)),
        _rule("deny file-write-unlink", _each("literal", sorted({*above, *layout.writable}))),
    ]
    if not path_rules.allow_sensitive:
        files = f"(require-all (require-any {' '.join(_names(guarded.SENSITIVE_FILES, '$'))})"
        files += "".join(f" (require-not {each})" for each in _names(guarded.NOT_SENSITIVE, "$"))
        files += " (require-not (vnode-type DIRECTORY)))"
        owners = [os.path.expanduser(each).strip("/") for each in path_rules.sensitive]
        named = [files, *_names([*guarded.SENSITIVE_FOLDERS, *owners], "(/|$)")]
        rules.append(_within("deny file-read-data file-write*", trees, named))
    rules += [
        _rule("deny file-read-data file-write*", _under(path_rules.protected)),
        _rule("allow file-read-data file-write* network-bind network-outbound", own),
        _rule("allow file-read-data", _under([str(layout.spec.private / "given")])),
    ]
    if layout.spec.network:
        rules.append('(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))')
        rules.append("(allow network-bind network-inbound (local ip))\n(allow system-socket)")
    return "\n".join(filter(None, rules))


def _rule(action: str, filters: list[str]) -> str:
    """A rule without a filter would match everything."""
    return f"({action} {' '.join(filters)})" if filters else ""


def _within(action: str, trees: list[str], filters: list[str]) -> str:
    both = f"(require-all (require-any {' '.join(trees)}) (require-any {' '.join(filters)}))"
    return _rule(action, [both] if trees else [])


def _each(kind: str, values: Iterable[str]) -> list[str]:
    return ['({} "{}")'.format(kind, re.sub(r'(["\\])', r"\\\1", value)) for value in values]


def _under(paths: Iterable[str]) -> list[str]:
    return _each("subpath", paths)


def _names(globs: Iterable[str], end: str) -> list[str]:
    return _each("regex", (f"/{_pattern(glob)}{end}" for glob in globs))


def _pattern(glob: str) -> str:
    """Returns a regular expression that matches the glob in any letter case."""

    def translate(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("[") and len(part) > 1:
            return part.replace("[!", "[^")
        if part.isalpha():
            return f"[{part.lower()}{part.upper()}]"
        return {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(part) or re.escape(part)

    return re.sub(r"\*\*/?|\[[^\]]+\]|.", translate, glob)
