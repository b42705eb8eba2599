"""The daemon's options, for `agent-shell` and `service install`."""

import argparse
import os

lazy from services.lib.tools import Invalid
lazy from services.machine.joined.login import check_address, machine_name, serving_login


def add_daemon_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", metavar="N", help="what agents call this machine (the key's label)")
    add("--root", action="append", metavar="DIR", help="a folder for agents; repeatable (~/hawser-transfer)")
    add("--yolo", action="store_true", help="open every path but the protected and sensitive ones")
    add("--trust-network", action="store_true", help="allow a connection without encryption beyond loopback")


def daemon_flags(args: argparse.Namespace) -> list[str]:
    """Turns the options back into flags, once it is clear that a daemon could start on them."""
    login = serving_login()
    check_address(login.gateway, login.trusted_network or args.trust_network)
    flags = [f"--name={machine_name(args.name, login.label)}"]
    for root in (os.path.abspath(os.path.expanduser(each)) for each in args.root or ()):
        if not os.path.isdir(root):
            raise Invalid(f"The root {root} is not a folder. Make it, or name another with --root.")
        flags.append(f"--root={root}")
    switches = {"--yolo": args.yolo, "--trust-network": args.trust_network}
    return flags + [flag for flag, is_on in switches.items() if is_on]
