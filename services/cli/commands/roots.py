"""List, add or remove the folders that agents may work in.

A change holds until the bridge stops. `files.roots` in the settings holds for good.

example: hawser roots add ~/code/blog
"""

import argparse

from services.cli.terminal.usage import add_action
lazy from services.cli.client.roots import add_root, remove_root
lazy from services.cli.terminal.output import print_json
lazy from services.launcher.processes import running
lazy from services.lib.config.roots import last_roots
lazy from services.lib.runtime.text import visible
lazy from services.lib.tools import Failed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    for name, summary in (("add", "let agents work in a folder too"), ("remove", "take a folder from the agents")):
        add_action(actions, name, summary, "~/code/blog").add_argument("folder", metavar="DIR")


def run(args: argparse.Namespace) -> None:
    if not running():
        raise Failed("No bridge is running. Start one with `hawser up`, in a project or with --root.")
    if args.action:
        print(visible((add_root if args.action == "add" else remove_root)(args.folder)))
    elif args.json:
        print_json([str(root) for root in last_roots()])
    else:
        for root in last_roots():
            print(visible(str(root)))
