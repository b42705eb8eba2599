"""Print a link that logs a browser in to the console, once.

example: hawser console --open
"""

import argparse
lazy import html
lazy import webbrowser

from services.cli.terminal.usage import Parser
lazy from bus_schema.console import CONSOLE, EndConsoleLogins, MakeConsoleLink
lazy from services.cli.terminal.output import print_result
lazy from services.lib.bus.owner import ask
lazy from services.lib.config.home import home_dir, write_private
lazy from services.lib.config.last_run import last_settings
lazy from services.lib.tools import Failed, Refused


def configure(parser: Parser) -> None:
    add_one_of = parser.exclusive_arguments()
    add_one_of("--open", action="store_true", help="also open it in the default browser")
    add_one_of("--logout-all", action="store_true", help="log every browser out instead")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if not last_settings().console.enabled:
        raise Refused("The console is off. Set `console: {enabled: true}` in the config file.")
    said = ask(CONSOLE, EndConsoleLogins() if args.logout_all else MakeConsoleLink()).text
    print_result(args.json, {"message" if args.logout_all else "url": said}, said)
    if args.open:
        _open(said)


def _open(link: str) -> None:
    """It goes by way of a private file, since every user of this machine can read a browser's command line."""
    page = home_dir() / "run" / "console.html"
    write_private(page, f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">'.encode())
    if not webbrowser.open(page.as_uri()):
        raise Failed("No browser could be started. Open the link above yourself.")
