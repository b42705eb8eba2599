"""Says when a failure looks like the sandbox's doing, and what to do next."""

import os
import re

from services.machine.reach import Reach

_NO_NETWORK = re.compile(
    r"Network is unreachable|Could not resolve|Temporary failure (in name resolution|resolving)|EAI_AGAIN|ENETUNREACH"
    r"|ENOTFOUND|Name or service not known|nodename nor servname|dns error|failed to lookup address|No matching dist"
    r"|Couldn't connect to server|Could not connect to server|Connection refused|ECONNREFUSED",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"Read-only file system|EROFS|Device or resource busy|EBUSY|could not write config file")
_DENIED = re.compile(r"Permission denied|EACCES|Operation not permitted|Access to the path .* is denied")
_MISSING = re.compile(r"No such file or directory|ENOENT|Cannot find path|Directory nonexistent")
_NO_PROGRAM = re.compile(r"command not found|: not found|is not recognized as a name of a cmdlet")
_PATH = re.compile(r"""(?:^|(?<=[\s'"`‘=]))(?:/|\.\./)[^\s'"`’:]+""")  # noqa: RUF001
LIFT = "or send it again with unconfined: true, which asks the owner"


def hint(printed: str, folder: str, reach: Reach, network: bool) -> str:
    """It goes by the text alone, so it tells nothing of what exists outside."""
    if not network and _NO_NETWORK.search(printed):
        return "the sandbox has no network. If this needs it, send it again with network: true, which asks the owner"
    if _NO_PROGRAM.search(printed):
        return f"PATH is {os.environ.get('PATH', '')}"
    if _READ_ONLY.search(printed):
        if not reach.may_write:
            return "this key may not write here, only in $TMPDIR. Ask the owner for the grant 'write'"
        return (
            "the sandbox lets commands write only in the roots and $TMPDIR, and there not to secrets, git's hooks "
            f"and config, or files that the owner's tools run. Use another path, {LIFT}"
        )
    if _DENIED.search(printed):
        return f"the sandbox hides secrets such as .env and keys. If that is the cause, do without, {LIFT}"
    for line in filter(_MISSING.search, printed.splitlines()):
        if not reach.may_read and not reach.may_write:
            return "this key's commands see no files. Ask the owner for the grant 'read'"
        paths = (os.path.normpath(os.path.join(folder, each)) for each in _PATH.findall(line))
        if any(not reach.covers(each) and not each.startswith(("/usr/", "/bin/")) for each in paths):
            return f"the sandbox shows only the roots, $TMPDIR and programs. Work in {', '.join(reach.roots)}, {LIFT}"
    return ""
