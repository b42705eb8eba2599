"""What the `hawser` command says of itself: its list of commands, and what was wrong with a command line."""

import argparse
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
lazy from difflib import get_close_matches

lazy from services.lib.runtime.text import visible

GROUPS = {
    "Run the bridge": "up down status roots doctor tunnel servers",
    "Let agents in": "connect key stdio",
    "Watch and decide": "console approvals approve deny diff undo audit pause resume policy",
    "Work with agents": "chat board work push tools call",
    "Join machines": "machines login logout whoami agent-shell agent-shell-stop service release",
}
SYNONYMS = {"start": "up", "run": "up", "stop": "down", "log": "audit", "logs": "audit", "join": "login"}


def not_empty(text: str) -> str:
    """An empty variable in a script must not choose somebody else's change."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def list_commands(summaries: dict[str, str]) -> str:
    groups = {title: [name for name in names.split() if name in summaries] for title, names in GROUPS.items()}
    groups["More"] = [name for name in summaries if name not in " ".join(GROUPS.values()).split()]
    lists = {title: [f"  {name:<17} {summaries[name]}" for name in names] for title, names in groups.items()}
    return "\n\n".join("\n".join([f"{title}:", *lines]) for title, lines in lists.items() if lines)


def parsers_in(parser: Parser) -> Iterator[Parser]:
    """Yields the parsers of its commands, and of theirs."""
    for child in parser.commands.choices.values() if parser.commands else ():
        yield child
        yield from parsers_in(child)


def add_action(actions: Any, name: str, summary: str, example: str, description: str = "") -> Parser:
    """Adds a command's own subcommand. `example` is what follows its name."""
    action: Parser = actions.add_parser(name, help=summary, description=description or summary)
    action.epilog = f"example: {action.prog} {example}".rstrip()
    return action


def nearest(word: str, names: list[str]) -> str:
    """Returns a question that offers what may have been meant. argparse's own guess knows no synonyms or prefixes."""
    near = [name for name in names if name == SYNONYMS.get(word)]
    near = near or [name for name in names if len(word) > 2 and name.startswith(word.lower())]
    near = near or get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    return f" Did you mean {' or '.join(near)}?" if near else ""


class Parser(argparse.ArgumentParser):
    """Answers a wrong line with what is wrong and an example. Its subcommands' parsers are of this class too."""

    def __init__(self, **options: Any) -> None:
        self.arguments: list[argparse.Action] = []
        self.commands: Any = None
        # Colour would put escape codes into the help that the hints are read from.
        options |= {"color": False, "formatter_class": argparse.RawDescriptionHelpFormatter}
        super().__init__(exit_on_error=False, suggest_on_error=False, **options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self.arguments.append(super().add_argument(*names, **options))
        return self.arguments[-1]

    def exclusive_arguments(self, required: bool = False) -> Callable[..., None]:
        """Returns an `add_argument` for arguments that exclude each other."""
        group = self.add_mutually_exclusive_group(required=required)
        return lambda *names, **options: self.arguments.append(group.add_argument(*names, **options))

    def add_subparsers(self, **options: Any) -> Any:
        self.commands = super().add_subparsers(**options)
        return self.commands

    def error(self, message: str) -> NoReturn:
        if message.startswith("the following arguments are required"):
            message += f"\n{self.format_usage().rstrip()}"
        examples = re.findall(r"(?m)^example: .*\n", f"{self.epilog}\n{self.description}\n")
        self.exit(2, f"{self.prog}: {visible(message)}\n{''.join(examples[:1])}`{self.prog} --help` says more.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses what is left over here, where the options that were meant are known."""
        try:
            parsed, left = super().parse_known_args(args, namespace)
        except argparse.ArgumentError as error:
            self.error(_wrong_choice(error.message) or str(error))
        if left:
            options = re.findall(r"(?m)(?:^  |^  -\w, )(--[\w-]+)", self.format_help())
            hint = nearest(left[0].partition("=")[0], options) if left[0][:1] == "-" else ""
            self.error(f"it does not take {' '.join(left)[:200]}.{hint}")
        return parsed, left


def _wrong_choice(message: str) -> str:
    if not (found := re.fullmatch(r"invalid choice: .(.*). \(choose from '(.*)'\)", message)):
        return ""
    word = found[1]
    names = found[2].split("', '")
    listing = f" Choose from {', '.join(names)}." if len(names) < 15 else ""
    return f"{word[:80]!r} is not known.{nearest(word, names) or listing}"
