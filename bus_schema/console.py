"""The way into the console."""

from typing import ClassVar

from bus_schema.base import Request
from bus_schema.calls import Text

CONSOLE = "console"


class MakeConsoleLink(Request[Text]):
    """Answered with an address that logs one browser in, once."""

    repeatable: ClassVar[bool] = True


class EndConsoleLogins(Request[Text]):
    """Logs every browser out, and voids the links that were not used yet."""

    repeatable: ClassVar[bool] = True
