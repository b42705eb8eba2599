"""The `hawser` command: finds the subcommand, runs it, and turns a failure into one sentence."""

import io
import os
import sys
lazy from importlib.metadata import version

import bus_schema
from services.cli.commands import build_parser, command_names
lazy from services.lib.config.layers import ConfigError
lazy from services.lib.runtime.text import visible
lazy from services.lib.tools import Failed


def _leave_checkout() -> None:
    """An editable install puts the whole checkout on the path, where an agent could plant a module for us to import."""
    checkout = os.path.dirname(bus_schema.__path__[0])
    if os.path.exists(os.path.join(checkout, "pyproject.toml")):
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != checkout]


def main() -> int:
    _leave_checkout()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a character.
    names = command_names()
    words = sys.argv[1:]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    parser = build_parser(words[:1] if words and words[0] in names else names)
    args = parser.parse_args(words)
    if args.version:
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
    except SystemExit:  # It is named here so that a plain exit does not load the errors below.
        raise
    except (Failed, ConfigError, OSError) as error:
        sentence = str(error)
        if isinstance(error, OSError) and error.filename:
            sentence = f"{error.filename}: {error.strerror}. Check the path."
        print(f"hawser: {visible(sentence)}", file=sys.stderr)
        return 1
