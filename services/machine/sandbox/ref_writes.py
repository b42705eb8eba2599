"""What file tools and undos wrote that may be one of git's refs. Such a ref is not the owner's doing."""

import re
import time

WRITE_NS = 2 * 10**9
MAX_NAMES = 1000
_START_OF_REF = re.compile(r"/(?=refs(/|$)|HEAD$|packed-refs$)")


class RefWrites:
    def __init__(self) -> None:
        self._until_ns: dict[str, int] = {}  # by the end of each path, since a repository may be moved

    def note(self, path: str) -> None:
        """Call it just before the write."""
        ends = [path[found.start() :] for found in _START_OF_REF.finditer(path)]
        if len(self._until_ns) >= MAX_NAMES and ends:
            ends = [""]  # This stands for every ref.
        if ends:
            self._until_ns = self._until_ns | dict.fromkeys(ends, time.time_ns() + WRITE_NS)

    def until_ns(self, ref: str) -> int:
        """`ref` starts at the git folder, with a slash."""
        return max((until for end, until in self._until_ns.items() if f"{ref}/".startswith(f"{end}/")), default=0)
