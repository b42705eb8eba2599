"""What the `hawser` command says of itself: its list of commands, and what was wrong with a command line."""

import argparse
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

GROUPS = {
    "Run the bridge": "up down status doctor tunnel servers",
    "Let agents in": "connect key stdio",
    "Watch and decide": "console approvals approve deny undo audit pause resume policy",
    "Work with agents": "chat board work push tools call",
    "Join machines": "machines login logout whoami agent-shell agent-shell-stop service release",
}
OTHER_WORDS = {"start": "up", "run": "up", "stop": "down", "log": "audit", "logs": "audit", "join": "login"}


def list_commands(summaries: dict[str, str]) -> str:
    groups = {title: [name for name in names.split() if name in summaries] for title, names in GROUPS.items()}
    groups["More"] = [name for name in summaries if name not in " ".join(GROUPS.values()).split()]
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<17} {summaries[name]}" for name in names)])
        for title, names in groups.items()
        if names
    )


class GroupedHelp(argparse.RawDescriptionHelpFormatter):
    """Leaves the commands to the description, which has them in groups."""

    def add_argument(self, action: argparse.Action) -> None:
        if action.option_strings:
            super().add_argument(action)


def parsers_in(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """The parsers of its commands, and of theirs."""
    for action in parser._actions:
        for child in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield child
            yield from parsers_in(child)


def nearest(word: str, choices: Iterable[str]) -> str:
    """A question that offers what may have been meant, or nothing."""
    import difflib

    names = list(choices)
    near = [name for name in names if name == OTHER_WORDS.get(word)]
    near = near or [name for name in names if len(word) > 2 and name.startswith(word.lower())]
    near = near or difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    return f" Did you mean {' or '.join(near)}?" if near else ""


class Parser(argparse.ArgumentParser):
    """Answers a wrong line with what is wrong and an example. Its subcommands' parsers are of this class too."""

    def error(self, message: str) -> NoReturn:
        from services.lib.runtime.text import visible

        if message.startswith("the following arguments are required"):
            message += f"\n{self.format_usage().rstrip()}"
        example = re.search(r"(?m)^example: .*", f"{self.epilog}\n{self.description}")
        help_line = f"`{self.prog} --help` says more."
        self.exit(2, "\n".join([f"{self.prog}: {visible(message)}", *([example[0]] if example else []), help_line, ""]))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses what is left over here, where the options that were meant are known."""
        parsed, left = super().parse_known_args(args, namespace)
        if left:
            hint = nearest(left[0].partition("=")[0], self._option_string_actions) if left[0][:1] == "-" else ""
            self.error(f"it does not take {' '.join(left)[:200]}.{hint}")
        return parsed, left

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            names = list(map(str, action.choices))
            listing = f" Choose from {', '.join(names)}." if len(names) < 15 else ""
            self.error(f"{str(value)[:80]!r} is not known.{nearest(str(value), names) or listing}")
