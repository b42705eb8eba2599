"""The checks of `hawser doctor`. They ask a running bridge or a joined one, or tell whether one could start here."""

import os
import shutil
from collections.abc import Iterator

from services.cli.doctor.finding import Finding
from services.cli.doctor.joined import examine_login
from services.cli.doctor.running import examine_running
from services.cli.doctor.sandbox import probe_sandbox
from services.launcher.outside_redis import check_redis, without_password
from services.launcher.processes import running
from services.launcher.redis_server import find_server
from services.lib.config.addresses import listening_ports, saved_addresses
from services.lib.config.home import config_path, home_dir
from services.lib.config.last_run import last_config_path, last_settings
from services.lib.config.layers import ConfigError, load
from services.lib.config.roots import check_roots
from services.lib.config.settings import Settings
from services.lib.net.gateway_client import LOGIN_FILE
from services.lib.net.http_server import listen
from services.lib.tools import Failed
from services.machine.fs.git_layout import awaiting_consent, consent_notice
from services.machine.joined.login import DEFAULTS

LOW_DISK_BYTES = 500 << 20


async def examine() -> list[Finding]:
    is_up = bool(running())
    is_joined = not is_up and (home_dir() / LOGIN_FILE).exists()
    try:
        settings = last_settings() if is_up else load(DEFAULTS if is_joined else None)
        path = last_config_path() if is_up else config_path()
        config = Finding("config", "ok", str(path) if path.exists() else f"the defaults; there is no {path}")
    except ConfigError as error:
        settings = Settings()
        config = Finding("config", "fault", str(error))
    if is_joined:
        return [config, _disk(), *examine_login(), await probe_sandbox(settings.shell), *_servers(settings)]
    if is_up:
        return [
            config,
            _disk(),
            *_redis(saved_addresses().get("redis_url")),
            *await examine_running(settings),
            *_git(settings),
        ]
    return [
        config,
        _disk(),
        *_redis(settings.redis_url),
        Finding("bridge", "ok", "not running; `hawser up` starts it"),
        *_roots(settings),
        *_git(settings),
        *_ports(settings),
        await probe_sandbox(settings.shell),
        _tunnel(settings),
        *_servers(settings),
    ]


def _disk() -> Finding:
    free = shutil.disk_usage(home_dir()).free
    detail = f"{free / 1e9:.1f} GB free for {home_dir()}"
    if free < LOW_DISK_BYTES:
        return Finding("disk", "warning", detail, "Free some space: once it is full, calls are refused.")
    return Finding("disk", "ok", detail)


def _redis(url: str | None) -> list[Finding]:
    try:
        if not url:
            return [Finding("redis", "ok", f"{find_server()}, run by Hawser, syncs each write to disk")]
        weak = [Finding("redis", "warning", warning) for warning in check_redis(url)]
        return weak or [Finding("redis", "ok", f"{without_password(url)} syncs each write to disk")]
    except Failed as error:
        return [Finding("redis", "fault", str(error))]


def _roots(settings: Settings) -> Iterator[Finding]:
    try:
        check_roots(settings)
    except ConfigError as error:
        # The default root is wherever `up` will be run, which need not be here.
        yield Finding("roots", "warning" if settings.files.roots == (".",) else "fault", str(error))


def _git(settings: Settings) -> Iterator[Finding]:
    roots = tuple(os.path.realpath(os.path.expanduser(root)) for root in settings.files.roots)
    if settings.shell.enabled and settings.shell.sandbox != "none":
        for repository in awaiting_consent(roots, settings.shell.repositories):
            yield Finding("git", "warning", consent_notice(repository))


def _ports(settings: Settings) -> Iterator[Finding]:
    ports = listening_ports(settings)
    held = []
    for port in ports:
        try:
            held.append(listen(*port))
        except Failed as error:
            yield Finding("ports", "fault", str(error))
    for listener in held:
        listener.close()
    if len(held) == len(ports):
        yield Finding("ports", "ok", f"{', '.join(str(port) for _, port, _ in ports)} are free")


def _tunnel(settings: Settings) -> Finding:
    if program := shutil.which(os.path.expanduser(settings.tunnel.program)):
        return Finding("tunnel", "ok", f"{program} is there for `hawser up --public`")
    if not settings.tunnel.enabled:
        return Finding("tunnel", "ok", f"off; `hawser up --public` would need {settings.tunnel.program}")
    mend = "Install Cloudflare's cloudflared, or give its path as tunnel.program."
    return Finding("tunnel", "fault", f"{settings.tunnel.program} was not found.", mend)


def _servers(settings: Settings) -> Iterator[Finding]:
    for server in (each for each in settings.servers if each.enabled):
        command = os.path.expanduser(server.command or "")
        # A relative path or a variable is resolved only as the server starts.
        plain = "$" not in command and (os.path.isabs(command) or os.sep not in command)
        if command and plain and "PATH" not in server.env and not shutil.which(command):
            mend = "Install it, or give its full path as `command`."
            yield Finding("server", "fault", f"{server.name}: {command} was not found.", mend)
        else:
            yield Finding("server", "ok", f"{server.name} is set up; run this while the bridge is up to try it")
