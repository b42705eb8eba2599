"""Run the bridge: Redis, the workers and this machine.

The folder that you start in is the one that agents may work in. If a bridge is already running, this offers
to add the folder to it.

example: hawser up --root ~/code/shop --detach
"""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

_SETTINGS = {
    "host": "GATEWAY__HOST",
    "port": "GATEWAY__PORT",
    "allowed_hosts": "GATEWAY__ALLOWED_HOSTS",
    "hub_port": "SHELL_HUB__PORT",
    "console_port": "CONSOLE__PORT",
    "public": "TUNNEL__ENABLED",
    "sandbox": "SHELL__SANDBOX",
    "read_only": "FILES__ACCESS",
    "redis_url": "REDIS_URL",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--root", action="append", metavar="DIR", help="a folder that agents may work in; repeatable")
    add("--config", metavar="FILE", help="settings, in place of config.yaml in the home")
    add("--host", metavar="H", help="the address to listen on (127.0.0.1)")
    add("--port", type=int, help="the gateway's port (8080)")
    add("--hub-port", type=int, metavar="PORT", help="the port that machines dial (8081)")
    add("--console-port", type=int, metavar="PORT", help="the console's port (7821)")
    add("--public", action="store_const", const="true", help="open a Cloudflare tunnel, for agents on the web")
    add("--allowed-hosts", metavar="H,…", help="host names that clients may use")
    add("--sandbox", metavar="auto|none|PROFILE", help="how commands are confined (auto)")
    add("--read-only", action="store_const", const="read-only", help="agents may change no file")
    add("--redis-url", metavar="URL", help="use this Redis instead of running one")
    add("--detach", action="store_true", help="return once the bridge works, and leave it running")


def run(args: argparse.Namespace) -> None:
    if sys.platform == "win32":
        raise OSError("The bridge needs Linux, macOS or WSL2. Windows itself can join one, with `hawser login`.")
    from services.launcher.bridge import launch
    from services.launcher.processes import running
    from services.lib.config.layers import ConfigError
    from services.lib.config.live import LiveSettings

    if args.public and running():
        raise OSError("A bridge is already running. `hawser tunnel start` gives it a public address.")
    if running() and _offer_roots(args):
        return
    for flag, setting in _SETTINGS.items():
        if (value := getattr(args, flag)) is not None:
            os.environ[f"HAWSER_{setting}"] = str(value)
    if args.root:
        roots = [os.path.abspath(os.path.expanduser(root)) for root in args.root]
        os.environ["HAWSER_FILES__ROOTS"] = json.dumps(roots, ensure_ascii=False)
    if args.config:
        os.environ["HAWSER_CONFIG"] = os.path.abspath(os.path.expanduser(args.config))
    try:
        settings = LiveSettings()
    except ConfigError as error:
        given = {f"HAWSER_{_SETTINGS[flag]}": flag for flag in _SETTINGS if getattr(args, flag) is not None}
        origin, _, problem = str(error).partition(":")
        if origin in given:
            raise ConfigError(f"--{given[origin].replace('_', '-')}:{problem}") from None
        raise
    launch(settings, args.detach)


def _offer_roots(args: argparse.Namespace) -> bool:
    """Offers to add the folders to the running bridge. Returns False if there are none to add."""
    from services.cli.client.roots import add_root
    from services.lib.config.roots import last_roots
    from services.lib.runtime.text import visible

    roots = last_roots()
    folders = [Path(os.path.expanduser(root)).resolve() for root in args.root or ["."]]
    new = [str(folder) for folder in folders if not any(map(folder.is_relative_to, roots))]
    if not roots or not new or (not args.root and Path.home().resolve().is_relative_to(folders[0])):
        return False
    state = f"A bridge is already running, in {', '.join(map(str, roots))}."
    # Such a flag as --read-only would not hold for the new folder.
    has_flags = args.config or any(getattr(args, flag) is not None for flag in _SETTINGS)
    if sys.stdin.isatty() and not has_flags:
        print(visible(f"{state} Let its agents work in {', '.join(new)} too? [y/N] "), end="", flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            for folder in new:
                print(visible(add_root(folder)))
            return True
    adding = " && ".join(f"hawser roots add {shlex.quote(folder)}" for folder in new)
    raise OSError(f"{state} Add to it with `{adding}`, or stop it with `hawser down`.")
