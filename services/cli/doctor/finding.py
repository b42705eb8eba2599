"""What one check found."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    check: str
    state: Literal["ok", "warning", "fault"]
    detail: str
    mend: str = ""
