"""Run the daemon whenever you are logged in, as a systemd or launchd user service.

The service gets the PATH and the proxy and HAWSER_* variables that you have now.

example: hawser service install --root ~/code
"""

import argparse
import os
import shlex
import sys
lazy import subprocess

from services.machine.joined.options import add_daemon_options, daemon_flags
lazy from services.lib.config.home import config_path, home_dir, write_private
lazy from services.lib.releases.installed import command_path
lazy from services.machine.joined.instance import stop
lazy from services.machine.joined.platforms import user_service

_KEPT = ("PATH", "LANG", "LC_ALL", "SHELL", "SSL_CERT_FILE", "SSL_CERT_DIR")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help="write and start it", epilog="example: hawser service install")
    add_daemon_options(install)
    install.add_argument("--no-start", action="store_true", help="only write the unit")
    actions.add_parser("uninstall", help="stop and remove it", epilog="example: hawser service uninstall")


def run(args: argparse.Namespace) -> None:
    return _install(args) if args.action == "install" else _uninstall()


def _install(args: argparse.Namespace) -> None:
    # The installer's link follows updates, while the environment behind it is removed in time.
    linked = command_path().resolve().is_relative_to(home_dir())
    program = [str(command_path())] if linked else [sys.executable, "-P", "-m", "services.cli"]
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name in _KEPT or name.startswith("HAWSER_") or name.lower().endswith("_proxy")
    }
    variables["HAWSER_HOME"] = str(home_dir())
    if "HAWSER_CONFIG" in variables:
        variables["HAWSER_CONFIG"] = str(config_path())
    service = user_service([*program, "agent-shell", "--foreground", *daemon_flags(args)], variables)
    write_private(service.path, service.content)
    print(f"Wrote {service.path}.")
    if args.no_start:
        print(f"To start it: {' && '.join(map(shlex.join, filter(None, (service.prepare, service.start))))}")
        return
    complaint = _control(service.prepare) if service.prepare else ""
    if not complaint:  # Without a service manager, a running daemon is left alone.
        _control(service.stop)
        stop()
        complaint = _control(service.start)
    if complaint:
        raise OSError(f"It could not be started ({complaint}). `hawser agent-shell` runs the daemon without a service.")
    print("Started. `hawser whoami` shows whether it is connected.")


def _uninstall() -> None:
    service = user_service([], {})
    if not service.path.exists():
        print("No service is installed.")
        return
    if complaint := _control(service.stop):
        print(f"Note: it could not be stopped ({complaint}).", file=sys.stderr)
    service.path.unlink()
    print(f"Removed {service.path}.")


def _control(command: list[str]) -> str:
    """Runs a command of the service manager, and returns what went wrong, if anything did."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"{shlex.join(command)}: {done.stderr.strip()}" if done.returncode else ""
