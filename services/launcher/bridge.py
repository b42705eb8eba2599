"""`hawser up`: check that a bridge can start here, then run one."""

import functools
import gc
import os
import sys

from services.launcher import crashes
from services.launcher.greeting import await_health, greet
from services.launcher.outside_redis import check_redis
from services.launcher.processes import LAUNCHER, register
from services.launcher.redis_server import wait_for_lock
from services.launcher.supervisor import STOP_SEC, Supervisor
from services.launcher.workers import REDIS, run_worker, worker_module, worker_names
from services.lib.config.addresses import dialable, listening_ports, save_addresses
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.config.root_changes import forget_change
from services.lib.config.roots import check_roots
from services.lib.config.settings import Settings
from services.lib.net.http_server import listen
from services.lib.tools import Failed

POLL_SEC = 0.5
PROBE = "the bridge"


def launch(settings: LiveSettings, detach: bool) -> None:
    home = home_dir()
    lock = wait_for_lock(home / "run" / "launcher.lock", 0)
    if lock is None:
        raise Failed(f"A bridge is already running on {home}: stop it with `hawser down`, or set another HAWSER_HOME.")
    # Workers inherit this one, so it is free only when those of a killed launcher are gone too.
    if wait_for_lock(home / "run" / "workers.lock", STOP_SEC + 2) is None:
        raise Failed(f"Workers of an earlier bridge still run on {home}. `hawser status` lists them.")
    forget_change()
    settings.refresh()
    _check(settings.now)
    (home / crashes.FILE).unlink(missing_ok=True)
    gateway = settings.now.gateway
    save_addresses(f"http://{dialable(gateway.host)}:{gateway.port}", settings.now.redis_url, settings.now.redis_prefix)
    if not detach:
        return _supervise(settings, lock, greets=True)
    if pid := os.fork():
        await_health(lambda: os.waitpid(pid, os.WNOHANG)[0] == 0)
        return greet(settings.now)
    try:
        os.setsid()
        (home / "logs").mkdir(exist_ok=True)
        log = os.open(home / "logs" / "launcher.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _supervise(settings, lock, greets=False)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _check(settings: Settings) -> None:
    check_roots(settings)
    for listener in [listen(*port) for port in listening_ports(settings)]:
        listener.close()
    if settings.redis_url:
        for warning in check_redis(settings.redis_url):
            print(f"hawser: {warning}", file=sys.stderr)


def _supervise(settings: LiveSettings, lock: int, greets: bool) -> None:
    register(LAUNCHER)
    supervisor = Supervisor(private=[lock])
    try:
        if not settings.now.redis_url:
            supervisor.start(REDIS, functools.partial(run_worker, REDIS, settings))
        # Workers fork from here after the imports, and share those pages as long as no collection touches them.
        gc.disable()
        modules = {name: worker_module(name) for name in worker_names()}
        gc.freeze()
        gc.enable()

        def step() -> None:
            for name, module in modules.items():
                if hasattr(module, "wanted") and not module.wanted(settings.now):
                    supervisor.stop([name])
                elif name not in supervisor:
                    supervisor.start(name, functools.partial(run_worker, name, settings))
            supervisor.poll(POLL_SEC)
            settings.refresh()  # A worker that starts again gets the last good settings.

        supervisor.start(PROBE, await_health, restart=False)
        while PROBE in supervisor and not supervisor.stopping:
            step()
            if name := supervisor.last_failed:
                raise Failed(f"Stopped, since {name} could not start. The logs are in {home_dir() / 'logs'}.")
        if greets:
            supervisor.start("greeting", lambda: greet(settings.now), restart=False)
        while not supervisor.stopping:
            step()
    finally:
        supervisor.close(last=("audit", REDIS))
