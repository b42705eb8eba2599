"""Print the script that makes your shell complete hawser's commands and options.

Put the example in ~/.bashrc. For zsh, put the same with `zsh` after `compinit` in ~/.zshrc; for fish, put
`hawser completion fish | source` in config.fish.

example: eval "$(hawser completion bash)"
"""

import argparse

lazy import shtab

lazy from services.cli.commands import build_parser, command_names
lazy from services.cli.terminal.usage import parsers_in


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace) -> None:
    parser = build_parser(command_names())
    parser.commands.help = None  # shtab leaves out what the help hides.
    paths = {"FILE": shtab.FILE, "DIR": shtab.DIRECTORY}
    for action in [*command.arguments for command in parsers_in(parser)]:
        if action.metavar in paths:
            vars(action)["complete"] = paths[str(action.metavar)]
    print(shtab.complete(parser, args.shell))
