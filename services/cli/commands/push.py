"""Send files into uploads/ on the bridge, and tell its agents.

It needs a key with the grant `write`. A push that was cut off goes on where it stopped. No file is replaced.

example: hawser push report.pdf screenshots/*.png
"""

import argparse
import json
import sys

lazy from services.cli.client.upload import push
lazy from services.lib.net.gateway_client import GatewayClient, GatewayError
lazy from services.lib.runtime.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    client = GatewayClient.here()
    pushed = []
    for path in args.files:
        try:
            pushed.append(push(client, path))
        except OSError as error:
            print(visible(f"hawser: {path}: {error.strerror or error}"), file=sys.stderr)
            if isinstance(error, GatewayError) and error.status in (0, 401):
                break
        else:
            if not args.json:
                print(visible(f"{path} -> {pushed[-1]['path']}"), flush=True)
    if args.json:
        print(json.dumps(pushed, indent=2))
    return len(pushed) < len(args.files)
