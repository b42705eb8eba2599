"""Call a tool, as an agent would.

example: hawser call read_file '{"path": "README.md"}'
"""

import argparse
import json
import sys

lazy from services.lib.net.gateway_client import GatewayClient
lazy from services.lib.runtime.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", metavar="TOOL", help="see `hawser tools`")
    parser.add_argument("arguments", metavar="JSON", nargs="?", default="{}", help="an object; - reads it from stdin")
    parser.add_argument("--json", action="store_true", help="print the whole MCP result")


def run(args: argparse.Namespace) -> int:
    try:
        arguments = json.loads(sys.stdin.buffer.read() if args.arguments == "-" else args.arguments)
        if not isinstance(arguments, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        print(f"""hawser: The arguments must be JSON such as '{{"path": "a.txt"}}' ({error}).""", file=sys.stderr)
        return 2
    result = GatewayClient.here().call(args.tool, arguments)
    failed = bool(result.get("isError"))
    if args.json:
        print(json.dumps(result, indent=2))
        return failed
    text = "\n".join(block.get("text", f"[{block['type']}; --json prints it]") for block in result["content"])
    out = sys.stderr if failed else sys.stdout
    if out.isatty():
        text = visible(text.replace("\r\n", "\n"))
    print(text, end="" if text.endswith("\n") else "\n", file=out)
    return failed
