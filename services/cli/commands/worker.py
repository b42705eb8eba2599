"""Run one worker in the foreground, as the Procfile and containers do.

Settings come from the config file and HAWSER_* variables. `redis` runs the Redis under the home.

example: hawser worker gateway
"""

import argparse

lazy from services.launcher.workers import REDIS, run_worker, worker_names
lazy from services.lib.config.live import LiveSettings
lazy from services.lib.tools import NotFound


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as redis, gateway, shell_hub, machine or audit")


def run(args: argparse.Namespace) -> None:
    name = args.name.replace("-", "_")
    names = [REDIS, *worker_names()]
    if name not in names:
        raise NotFound(f"There is no worker {args.name!r}. The workers are: {', '.join(names)}.")
    run_worker(name, LiveSettings())
