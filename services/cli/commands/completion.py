"""Print the script that makes your shell complete hawser's commands and options.

Put the example in ~/.bashrc. For zsh, put the same with `zsh` after `compinit` in ~/.zshrc; for fish, put
`hawser completion fish | source` in config.fish.

example: eval "$(hawser completion bash)"
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace) -> None:
    import shtab

    from services.cli.main import build_parser, command_names
    from services.cli.terminal.usage import parsers_in

    parser, paths = build_parser(command_names()), {"FILE": shtab.FILE, "DIR": shtab.DIRECTORY}
    for action in (action for command in parsers_in(parser) for action in command._actions):
        if action.metavar in paths:
            vars(action)["complete"] = paths[str(action.metavar)]
    print(shtab.complete(parser, args.shell))
