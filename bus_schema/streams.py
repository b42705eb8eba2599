"""Names of streams, shared keys and targets."""

GATEWAY = "gateway"
LOCAL = "local"
_MACHINE = "machine:"


def machine_target(name: str) -> str:
    return _MACHINE + name


def machine_name(target: str) -> str:
    """The machine that a target names, or "" for a worker."""
    return target.removeprefix(_MACHINE) if target.startswith(_MACHINE) else ""


class Streams:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.events = f"{prefix}:events"
        self.audit = f"{prefix}:audit"
        self.rejected = f"{prefix}:rejected"

    def calls(self, target: str) -> str:
        return f"{self.prefix}:calls:{target}"

    def replies(self, instance: str) -> str:
        return f"{self.prefix}:replies:{instance}"

    def stored(self, call_id: str) -> str:
        """If this hash exists when the call ends, the reply is stored in its field `reply`."""
        return f"{self.prefix}:job:{call_id}"

    def jobs(self, key: str) -> str:
        return f"{self.prefix}:jobs:{key}"

    def halt(self, subject: str) -> str:
        return f"{self.prefix}:halt:{subject}"
