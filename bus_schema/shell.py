"""How a command ended."""

from typing import Any

from bus_schema.base import Record, Reply


class ChangedFiles(Record):
    paths: list[str]  # the first of them
    count: int


class CommandResult(Reply):
    """A non-zero exit is a result like any other. A command that was cut short is not."""

    exit_code: int
    stdout: str = ""  # head and tail, where it is long
    stderr: str = ""
    stdout_bytes: int = 0  # the true counts
    stderr_bytes: int = 0
    cut_short: str = ""  # why Hawser ended it
    notes: list[str] = []
    shortened: bool = False
    sandbox: str = ""  # confined, network or unconfined
    folder: str = ""
    changed: ChangedFiles | None = None

    def render(self) -> str:
        streams = [self.stdout, self.stderr and f"[stderr]\n{self.stderr}"]
        status = "; ".join([self.cut_short or f"exit {self.exit_code}", *self.notes])
        return "".join(each.removesuffix("\n") + "\n" for each in streams if each) + f"[{status}]"

    def audit_data(self) -> dict[str, Any]:
        names = ("exit_code", "stdout_bytes", "stderr_bytes", "sandbox", "folder")
        changed = {"paths": self.changed.paths, "changed": self.changed.count, "undo": True} if self.changed else {}
        return {name: getattr(self, name) for name in names} | changed

    @property
    def outcome(self) -> str:
        return "stopped" if self.cut_short else "ok"

    @property
    def has_more(self) -> bool:
        return self.shortened
