"""The reasons why the check of a line can end early."""


class Unparsable(Exception):
    """The message says why."""


class TooBig(Exception):
    """The message names the limit."""


class NeedsProcess(Exception):
    """The line can't be judged without a process, so it must leave the event loop."""
