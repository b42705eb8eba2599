"""One module for each command, imported only when it is used.

Its docstring is the help: a summary line, then details and an example. `run(args)` does the work and may
return an exit code, and `configure(parser)` adds the arguments, if it has any. The help loads every module, so heavy
packages are imported with `lazy`.
"""

import argparse
import importlib
import os

from services.cli.terminal.usage import Parser, list_commands


def command_names() -> list[str]:
    files = os.listdir(os.path.dirname(__file__))
    return sorted(name[:-3].replace("_", "-") for name in files if name.endswith(".py") and name[0] != "_")


def build_parser(names: list[str]) -> Parser:
    modules = {name: importlib.import_module(f"{__name__}.{name.replace('-', '_')}") for name in names}
    summaries = {name: str(module.__doc__).partition("\n")[0] for name, module in modules.items()}
    parser = Parser(
        prog="hawser",
        usage="hawser COMMAND …",
        description="One bridge from AI agents to your files, shell, skills and MCP servers.\n\n"
        + list_commands(summaries),
        epilog="Start with `hawser up --detach` in a project, then `hawser connect claude-code`.\n"
        "`hawser COMMAND --help` has each command's options and an example.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    # The description lists the commands in groups, in place of argparse's own list.
    choices = parser.add_subparsers(dest="subcommand", metavar="COMMAND", prog="hawser", help=argparse.SUPPRESS)
    for name, module in modules.items():
        command = choices.add_parser(name, help=summaries[name], description=module.__doc__)
        command.set_defaults(run=module.run)
        if hasattr(module, "configure"):
            module.configure(command)
    return parser
