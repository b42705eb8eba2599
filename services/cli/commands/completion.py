"""Print the script that makes your shell complete hawser's commands and options.

example: hawser completion bash > ~/.local/share/bash-completion/completions/hawser
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace) -> None:
    import shtab

    from services.cli.main import build_parser, command_names

    print(shtab.complete(build_parser(command_names()), args.shell))
