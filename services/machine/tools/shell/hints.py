"""Says when a failure looks like the sandbox's doing, and what to do next."""

import os
import re
import sys

from services.machine.sandbox.launch import Command

_NO_NETWORK = re.compile(
    r"Network is unreachable|Could not resolve|Temporary failure (in name resolution|resolving)|EAI_AGAIN|ENETUNREACH"
    r"|ENOTFOUND|Name or service not known|nodename nor servname|dns error|failed to lookup address|No matching dist"
    r"|UnknownHostException|Could not find gem|NU1301",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Could(n't| not) connect to server|Connection refused|ECONNREFUSED", re.IGNORECASE)
_WITHHELD_OBJECT = re.compile(r"object file \S+ is empty|unknown object type 0 at offset")
_MISSING = re.compile(r"No such file or directory|ENOENT|Cannot find path|Directory nonexistent")
_PATH = re.compile(r"""(?:^|(?<=[\s'"`‘=]))(?:/|\.\./)[^\s'"`’:]+""")  # noqa: RUF001


def hidden_files(platform: str) -> str:
    if platform == "darwin":
        return (
            "on macOS commands can't open secrets such as .env and keys at all, not even committed ones or your own. "
            "read_file gives a masked copy"
        )
    return "the sandbox hides what the owner lists as sensitive"


def hint(printed: str, command: Command) -> str:
    """It goes by the text alone, so it tells nothing of what exists outside."""
    if command.confined and "filter 'hawser-masked' failed" in printed:
        return "git takes no masked secret, so it stopped. A new `git add -A` leaves the file out"
    if command.confined and re.search("external filter .* failed|cannot fork to run external filter", printed):
        return (
            "one of the owner's git filters failed in the sandbox, so git may have taken a file unfiltered. Don't "
            "commit it; ask the owner to add the filter's program to shell.read"
        )
    if re.search("command not found|: not found|is not recognized as a name of a cmdlet", printed):
        return f"install the program in the project, or give its full path. PATH is {os.environ.get('PATH', '')}"
    if not command.confined:
        return ""
    path_rules = command.path_rules
    way = "send it again with {}: true, which asks the owner"
    if command.declared:
        way = "ask the owner to give this tool {}: true"
    lift = way.format("unconfined")
    if not command.network and _NO_NETWORK.search(printed):
        return f"the sandbox has no network. If this needs it, {way.format('network')}"
    if not command.network and _REFUSED.search(printed):
        return (
            "the sandbox has a localhost of its own, with only the servers that this key started with background: "
            f"true. To reach the machine's, {way.format('network')}"
        )
    if _REFUSED.search(printed) and re.search(r"localhost|127\.0\.0\.1|::1", printed):
        return "with the network, localhost is the machine's. A server started without it is reached only without it"
    if "fatal: not a git repository" in printed:
        return (
            "the sandbox shows no repository above the roots until the owner agrees. If there is one, send a plain "
            f"`git status` to ask them. If that fails too, ask them to add its top to shell.repositories, or {lift}"
        )
    if path_rules.may_write and re.search("could not (write|lock) config file", printed):
        return f"that git setting was not saved. If it must last, {lift}"
    if path_rules.may_write and re.search("unable to (unlink|create file).*(Read-only|busy|not permitted)", printed):
        return (
            "git could not change the files that it names, since they are guarded or outside the roots, so its work "
            f"is half done and they show as changed. Don't commit them. Go back, or {lift}"
        )
    if _WITHHELD_OBJECT.search(printed):
        return (
            "the sandbox hides git's copy of a secret that the owner has stashed or staged. If that is the cause, "
            "nothing needs repair. Do without, or ask the owner to open the file with ! in files.sensitive"
        )
    if re.search("Device or resource busy|EBUSY", printed):
        return (
            "the sandbox keeps secrets, the owner's repositories and files that the owner's tools run from being "
            f"removed, moved or replaced. Leave that name alone, or {lift}"
        )
    if re.search("Read-only file system|EROFS", printed):
        if not path_rules.may_write:
            return "this key may not write here, only in $TMPDIR. Ask the owner for the grant 'write'"
        return (
            "the sandbox lets commands write only in the roots and $TMPDIR, and there not to secrets, git's hooks "
            f"and config, or files that the owner's tools run. Use another path, or {lift}"
        )
    if re.search("Permission denied|EACCES|Operation not permitted|Access to the path .* is denied", printed):
        return f"{hidden_files(sys.platform)}. If that is the cause, do without, or {lift}"
    for line in filter(_MISSING.search, printed.splitlines()):
        if not path_rules.may_read and not path_rules.may_write:
            return "this key's commands see no files. Ask the owner for the grant 'read'"
        paths = (os.path.normpath(os.path.join(command.folder, each)) for each in _PATH.findall(line))
        if any(not path_rules.includes(each) and not each.startswith(("/usr/", "/bin/")) for each in paths):
            roots = ", ".join(path_rules.roots)
            return f"the sandbox shows only the roots, $TMPDIR and programs. Work in {roots}, or {lift}"
    return ""
