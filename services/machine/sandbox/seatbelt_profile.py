"""The Seatbelt profile for a layout. Its rules match names, so they hold for those that appear later too."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from services.machine.fs import git_config, guarded
from services.machine.fs.secrets.names import NOT_SENSITIVE, PACKAGE_FOLDERS, SENSITIVE_FILES, SENSITIVE_FOLDERS
from services.machine.sandbox.launch import INSIDE
from services.machine.sandbox.layout import Layout

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/System/iOSSupport", "/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java"),
    *("/Applications/Xcode.app", "/Library/Preferences/com.apple.dt.Xcode.plist", "/Library/Preferences/Logging"),
    *("/private/etc/ssl", "/private/etc/hosts", "/private/etc/services", "/private/etc/protocols"),
    *("/private/var/db/timezone", "/private/var/select", "/private/var/run/resolv.conf", "/dev/fd"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/dtracehelper", "/dev/ptmx", "/dev/tty")
SERVICES = (
    *("com.apple.system.opendirectoryd.libinfo", "com.apple.system.opendirectoryd.membership"),
    *("com.apple.system.logger", "com.apple.logd", "com.apple.system.notification_center"),
    *("com.apple.bsd.dirhelper", "com.apple.PowerManagement.control"),
)
NETWORK_SERVICES = (
    *("com.apple.trustd.agent", "com.apple.SecurityServer", "com.apple.ocspd", "com.apple.networkd"),
    *("com.apple.SystemConfiguration.configd", "com.apple.SystemConfiguration.DNSConfiguration"),
)
"""These check certificates and look up names."""
READ_CONTENT = "file-read-data file-link file-clone"

BASE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem pseudo-tty)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read* (literal "/"))
; Java reads the kind of processor by a write, and Node asks the power manager at its start.
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
; Only a terminal that was opened in the sandbox has this extension, so the owner's stay closed.
(allow file-read* file-write* file-ioctl (require-all (regex "^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file through a descriptor that is open only for reading.
(deny system-fcntl (fcntl-command 80 110))"""

NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)"""


def profile(layout: Layout, secrets: Sequence[str] = ()) -> str:
    """Of the rules that match, the last decides.

    No folder above one of `secrets` can be moved, since that could take it to where its name does not count.
    """
    path_rules = layout.spec.path_rules
    own = _under(str(layout.spec.private / name) for name in ("home", "tmp", "cache"))
    fixed = (*path_rules.protected, *path_rules.read_only, *secrets)
    above = {str(parent) for path in fixed for parent in PurePosixPath(path).parents}
    services = SERVICES + NETWORK_SERVICES if layout.spec.network else SERVICES
    rules = [
        BASE,
        _rule("allow mach-lookup", _each("global-name", services)),
        _rule("allow file-read*", _under([*SYSTEM, *layout.programs, *layout.readable, str(INSIDE)])),
        _rule("allow file-read* file-write-data file-ioctl", _each("literal", DEVICES) + _under(["/dev/fd"])),
        _rule("allow file-read* file-write*", _under(layout.writable)),
        *_guarded_names(layout),
        _rule(f"deny {READ_CONTENT} file-write*", _each("literal", secrets)),  # Some are secrets by their content.
        _rule("deny file-write*", _under(path_rules.read_only)),
        _rule("deny file-write-unlink", _each("literal", sorted({*above, *layout.writable}))),
        _rule(f"deny {READ_CONTENT} file-write*", _under(path_rules.protected)),
        _rule(f"allow {READ_CONTENT} file-write* network-bind network-outbound", own),
        _rule("allow file-read-data", _under([str(layout.spec.private / "given")])),
        NETWORK if layout.spec.network else "",
    ]
    return "\n".join(filter(None, rules))


def _guarded_names(layout: Layout) -> list[str]:
    path_rules = layout.spec.path_rules
    trees = layout.writable + layout.readable
    if not trees:
        return []
    in_trees = _any(_under(trees))
    # Packages bring test keys and editor settings, without which they can't be installed.
    in_packages = f"/(.*/)?({'|'.join(PACKAGE_FOLDERS)})/"
    packages = _each("regex", (f"^{_escaped(tree.rstrip('/'))}{in_packages}" for tree in trees))
    in_project = _all(in_trees, _none(packages))
    controls = f"/(.*/)?({'|'.join(map(_pattern, git_config.GIT_CONTROLS))})(/.*)?"
    git = [f"/{_pattern('.git')}({controls})?$", *(f"^{_escaped(each)}{controls}$" for each in path_rules.git_dirs)]
    asking = _names(guarded.ASK_TO_WRITE, "(/|$)")
    unwritable = [_all(in_trees, _any(_each("regex", git))), _all(in_project, _any(asking))]
    rules = [_rule("deny file-write*", unwritable)]
    if path_rules.allow_sensitive:
        return rules

    harmless = [*_names(NOT_SENSITIVE, "$"), "(vnode-type DIRECTORY)"]
    files = _all(_any(_names(SENSITIVE_FILES, "$")), _none(harmless))
    hidden = _all(in_project, _any([files, *_names(SENSITIVE_FOLDERS, "(/|$)")]))
    # As in a .gitignore, a later pattern overrides what came before it.
    for pattern in path_rules.sensitive:
        named = _names([os.path.expanduser(pattern.removeprefix("!")).strip("/")], "(/|$)")
        hidden = _all(hidden, _none(named)) if pattern.startswith("!") else _any([hidden, _all(in_trees, *named)])
    return [*rules, _rule(f"deny {READ_CONTENT} file-write*", [hidden])]


def _rule(action: str, filters: list[str]) -> str:
    """A rule without a filter would match everything."""
    return f"({action} {' '.join(filters)})" if filters else ""


def _all(*filters: str) -> str:
    return f"(require-all {' '.join(filters)})"


def _any(filters: list[str]) -> str:
    return f"(require-any {' '.join(filters)})"


def _none(filters: list[str]) -> str:
    return _all(*(f"(require-not {each})" for each in filters))


def _each(kind: str, values: Iterable[str]) -> list[str]:
    return ['({} "{}")'.format(kind, re.sub(r'(["\\])', r"\\\1", value)) for value in values]


def _under(paths: Iterable[str]) -> list[str]:
    return _each("subpath", paths)


def _names(globs: Iterable[str], end: str) -> list[str]:
    return _each("regex", (f"/{_pattern(glob)}{end}" for glob in globs))


def _escaped(text: str) -> str:
    return re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", text)


def _pattern(glob: str) -> str:
    """Returns a regular expression that matches the glob in any letter case."""

    def translate(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("[") and len(part) > 1:
            return part.replace("[!", "[^")
        if part.isalpha():
            return f"[{part.lower()}{part.upper()}]"
        return {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(part) or _escaped(part)

    return re.sub(r"\*\*/?|\[[^\]]+\]|.", translate, glob)
