"""The `hawser` command."""

import sys

if sys.version_info < (3, 15):  # noqa: UP036 (An editable install keeps its older Python through a `git pull`.)
    sys.exit("hawser: This version needs Python 3.15 or newer. Install it again with that Python.")
