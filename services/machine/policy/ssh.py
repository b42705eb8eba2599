"""Vets a plain `ssh HOST COMMAND`, which runs outside the sandbox with the owner's keys."""

import re

from services.machine.policy.nested import wrappers_named
from services.machine.policy.options import split
from services.machine.policy.syntax import Words

# ssh keeps the first value that it gets, so these also overrule the owner's ssh config.
_FORCED = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "Tunnel=no",
    "EscapeChar=none",
)
_FLAGS = {"-4", "-6", "-C", "-n", "-q", "-T", "-v", "-a", "-x"}
_AS_SETTING = {"-p": "Port", "-l": "User", "-i": "IdentityFile"}
_NAME = r"\w[\w.-]*"
_SETTINGS = {
    **dict.fromkeys(("port", "connecttimeout", "connectionattempts"), r"\d+"),
    **dict.fromkeys(("serveraliveinterval", "serveralivecountmax"), r"\d+"),
    **dict.fromkeys(("identityfile", "userknownhostsfile"), r"[\w./~@+:\\-]+"),
    **dict.fromkeys(("identitiesonly", "batchmode"), "yes|no"),
    "user": _NAME,
    "passwordauthentication": "no",
    "stricthostkeychecking": "yes|no|accept-new",
    "loglevel": r"\w+",
}


class BadOption(Exception):
    """The message is the option."""


def vetted(words: Words, hosts: tuple[str, ...]) -> Words | None:
    """Returns what to run instead of `words`, or None unless they give a command to a listed host."""
    if words[0] != "ssh":
        return None
    valued = wrappers_named("ssh")[0].values.split()
    before = split(words[1:], valued, leading=True)
    after = split(before.operands[1:], valued, leading=True)
    target = after.operands and re.fullmatch(rf"(?:({_NAME})@)?(\w[\w.:-]*)", before.operands[0])
    if not target:
        return None
    listed = (entry.rpartition("@") for entry in hosts)
    users = {user for user, _, host in listed if host.lower() == target[2].lower()}
    if not users:
        return None
    options: list[str] = []
    user = target[1] or ""
    for option, value in before.options + after.options:
        if option in _FLAGS:
            options.append(option)
            continue
        name, _, setting = re.sub(r"[\s=]+", "=", value, count=1).partition("=")
        if option != "-o":
            name, setting = _AS_SETTING.get(option, ""), value
        if not re.fullmatch(_SETTINGS.get(name.lower(), "(?!)"), setting):
            raise BadOption(f"{option} {value}".strip())
        if name.lower() == "user":
            user = setting
        elif name.lower() == "userknownhostsfile":
            # ssh would write to a user's file, wherever it is, and only reads a global one.
            options += ["-oUserKnownHostsFile=/dev/null", f"-oGlobalKnownHostsFile={setting}"]
        else:
            options.append(f"-o{name}={setting}")
    if "" not in users and user not in users:
        return None
    destination = f"{user}@{target[2]}" if user else target[2]
    return ("ssh", "-T", *(f"-o{each}" for each in _FORCED), *options, "--", destination, *after.operands)
