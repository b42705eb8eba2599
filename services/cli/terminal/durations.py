"""Lengths and points of time as people type them."""

import argparse
import re
import time
from datetime import datetime

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LENGTH = re.compile(
    r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
)


def duration(text: str) -> float:
    """Returns seconds, from `90s`, `15m`, `1h30m` or `2 days`."""
    if not text.strip() or _LENGTH.sub("", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time such as 90s, 15m, 1h or 2d")
    return sum(float(number) * _UNITS[unit[0]] for number, unit in _LENGTH.findall(text.lower()))


def point_in_time(text: str) -> float:
    """Reads a length of time ago, or an ISO date, which is local unless it has an offset."""
    try:
        return time.time() - duration(text.removesuffix(" ago"))
    except argparse.ArgumentTypeError:
        try:
            return datetime.fromisoformat(text).timestamp()
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 15m, 2d or 2027-01-02T14:30") from None
