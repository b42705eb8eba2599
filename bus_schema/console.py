"""The way into the console."""

from bus_schema.base import RepeatableRequest
from bus_schema.calls import Text

CONSOLE = "console"


class MakeConsoleLink(RepeatableRequest[Text]):
    """Answered with an address that logs one browser in, once."""


class EndConsoleLogins(RepeatableRequest[Text]):
    """Logs every browser out, and voids the links that were not used yet."""
