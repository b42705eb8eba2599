"""When a file tool or an undo last wrote what may be one of git's refs. Such a ref is not the owner's doing."""

import re
import time
from dataclasses import dataclass

WRITE_NS = 2 * 10**9
_MAY_BE_REF = re.compile(r"/(refs(/|$)|HEAD$|packed-refs$)")


@dataclass
class RefWrites:
    until_ns: int = 0

    def note(self, path: str) -> None:
        """Call it just before the write."""
        if _MAY_BE_REF.search(path):
            self.until_ns = time.time_ns() + WRITE_NS
