import sys
import tempfile
from pathlib import Path

from scripts.benchmark.rows import GROUPS
from scripts.benchmark.table import HEAD

groups = {group.__name__: group for group in GROUPS}
if unknown := set(sys.argv[1:]) - set(groups):
    sys.exit(f"There is no group {unknown.pop()!r}. The groups are: {', '.join(groups)}.")
print(HEAD)
for name in sys.argv[1:] or groups:
    # Not /tmp, which is often in memory, where an fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="hawser-bench-", dir="/var/tmp") as base:
        groups[name](Path(base))
