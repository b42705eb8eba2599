"""Log this machine in to a bridge, with the bundle that `hawser key create` printed there.

When the bridge's address has changed, `hawser login --gateway URL` keeps the key that is here and needs no bundle.

example: hawser login hwb_AZa1aHR0cHM6Ly9icmlkZ2U
"""

import argparse
import sys

lazy from bus_schema.bundle import MAX_BUNDLE, unpack_bundle
lazy from services.lib.net.gateway_client import GatewayError, saved_login
lazy from services.lib.runtime.text import moment, visible
lazy from services.lib.tools import Invalid
lazy from services.machine.joined.instance import supervisor_pid
lazy from services.machine.joined.login import HOW_TO_JOIN, Login, check_address, no_answer


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", nargs="*", help="- reads it from stdin, which keeps it out of the shell's history")
    add("--gateway", metavar="URL", help="reach the bridge here, not at the bundle's address")
    add("--trust-network", action="store_true", help="allow an address without encryption beyond loopback")


def run(args: argparse.Namespace) -> None:
    if args.bundle:
        try:
            bundle = unpack_bundle(sys.stdin.read(MAX_BUNDLE) if args.bundle == ["-"] else "".join(args.bundle))
        except ValueError as error:
            raise Invalid(str(error)) from None
        login = Login(bundle.gateway, bundle.key, release_key=bundle.release_key)
    elif args.gateway and (saved := saved_login()):
        login = Login(saved["gateway"], saved["key"], release_key=saved.get("release_key", ""))
    else:
        raise Invalid(f"Give a bundle. {HOW_TO_JOIN}")
    # `hawser up` prints the address with /mcp.
    login.gateway = gateway = (args.gateway or login.gateway).rstrip("/").removesuffix("/mcp")
    login.trusted_network = args.trust_network
    check_address(gateway, args.trust_network)
    try:
        key = login.client().rest("GET", "/api/whoami")
        login.label = key["label"]
        login.offers = tuple(key["offers"])
        expires = moment(key["expires"])
    except ValueError, KeyError, TypeError:
        raise GatewayError(f"What answers at {gateway} is not a Hawser bridge. Check the address.") from None
    except GatewayError as error:
        raise error if error.status else GatewayError(no_answer(gateway, error)) from None
    login.save()
    print(visible(f"Logged in to {gateway} as {login.label}, until {expires}."))
    if supervisor_pid():
        print("The daemon still has the earlier login. Restart it: `hawser agent-shell-stop`, `hawser agent-shell`.")
    elif login.offers:
        print(visible(f"Next: `hawser agent-shell` offers this machine's {' and '.join(login.offers)} to its agents."))
