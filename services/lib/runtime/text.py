"""Text from users and agents, made safe to show."""

import re
import time

# These are the control characters other than tab and newline, and those that hide text or change its direction.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """Spells out what a terminal would obey or hide."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int = 100) -> str:
    line = visible(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def span(seconds: float) -> str:
    """Writes a length of time in the largest unit that fits, such as `3 min`."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(when))
