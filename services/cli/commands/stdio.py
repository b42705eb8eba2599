"""Speak MCP on stdin and stdout, for a client that can only start a program.

It joins the running bridge. If none runs it starts one, where and as the last `hawser up` did, but not public.
It uses the key in HAWSER_KEY, or else the owner's own. `hawser connect claude-desktop` prints the settings.

example: hawser stdio
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options: a key in an argument would show in the list of processes."""


def run(args: argparse.Namespace) -> None:
    import asyncio

    from services.cli.client.stdio.relay import relay

    asyncio.run(relay())
