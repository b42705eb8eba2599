"""Speak MCP on stdin and stdout, for a client that can only start a program.

It joins the running bridge. If none runs it starts one, where and as the last `hawser up` did, but not public.
It uses the key in HAWSER_KEY, or else the owner's own. `hawser connect claude-desktop` prints the settings.

example: hawser stdio
"""

import argparse
lazy import asyncio

lazy from services.cli.client.stdio.relay import relay


def run(args: argparse.Namespace) -> None:
    # The command has no options, since a key in an argument would show in the list of processes.
    asyncio.run(relay())
