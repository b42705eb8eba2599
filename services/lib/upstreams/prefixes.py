"""The names under which clients see a server's tools and prompts."""

import hashlib
import re
from collections.abc import Container
from fnmatch import fnmatchcase

from services.lib.config.servers import Server

LONGEST = 51
"""Clients cap a name at 64 characters, their own `mcp__hawser__` included."""


def prefix_of(server: Server) -> str:
    return f"mcp__{server.name}__" if server.prefix is None else server.prefix


def exposed_name(server: Server, name: str, taken: Container[str]) -> str:
    """Returns the plain name if it will do. Any other ends in a hash of the true one, so it never varies."""
    whole = prefix_of(server) + name
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
    if safe == whole and len(whole) <= LONGEST and whole not in taken:
        return whole
    mark = hashlib.sha256(f"{server.name}/{name}".encode()).hexdigest()[:8]
    return f"{safe[: LONGEST - len(mark) - 1]}_{mark}"


def is_chosen(server: Server, tool: str) -> bool:
    """A glob may name a tool with its prefix or without."""

    def matches(globs: tuple[str, ...]) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs for name in (tool, prefix_of(server) + tool))

    return (not server.include or matches(server.include)) and not matches(server.exclude)
