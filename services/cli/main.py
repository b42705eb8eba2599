"""The `hawser` command: finds the subcommand, runs it, and turns a failure into one sentence."""

import argparse
import importlib
import io
import os
import sys

from services.cli import commands
from services.cli.terminal.usage import GroupedHelp, Parser, list_commands


def command_names() -> list[str]:
    files = os.listdir(commands.__path__[0])
    return sorted(name[:-3].replace("_", "-") for name in files if name.endswith(".py") and name[0] != "_")


def build_parser(names: list[str]) -> argparse.ArgumentParser:
    parser = Parser(prog="hawser", usage="hawser COMMAND …", formatter_class=GroupedHelp)
    parser.add_argument("--version", action="store_true", help="print the version")
    choices = parser.add_subparsers(dest="subcommand", metavar="COMMAND", prog="hawser")
    summaries = {}
    for name in names:
        module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        text = module.__doc__ or ""
        summaries[name] = text.partition("\n")[0]
        command = choices.add_parser(
            name, help=summaries[name], description=text, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    parser.description = (
        f"One bridge from AI agents to your files, shell, skills and MCP servers.\n\n{list_commands(summaries)}"
    )
    parser.epilog = (
        "Start with `hawser up --detach` in a project, then `hawser connect claude-code`.\n"
        "`hawser COMMAND --help` has each command's options and an example."
    )
    return parser


def _leave_checkout() -> None:
    """An editable install puts the whole checkout on the path, where an agent could plant a module for us to import."""
    import bus_schema

    checkout = os.path.dirname(bus_schema.__path__[0])
    if os.path.exists(os.path.join(checkout, "pyproject.toml")):
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != checkout]


def main() -> int:
    _leave_checkout()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a character.
    names, words = command_names(), sys.argv[1:]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    parser = build_parser(words[:1] if words and words[0] in names else names)
    args = parser.parse_args(words)
    if args.version:
        from importlib.metadata import version

        print(f"hawser {version('hawser-bridge')}")
        return 0
    if not args.subcommand:
        parser.print_help()
        return 2
    try:
        code = args.run(args)
        sys.stdout.flush()
        return int(code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        from services.lib.config.layers import ConfigError
        from services.lib.runtime.text import visible
        from services.lib.tools import Failed

        if not isinstance(error, Failed | ConfigError | OSError):
            raise
        print(f"hawser: {visible(_sentence(error))}", file=sys.stderr)
        return 1


def _sentence(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path."
    return str(error)
