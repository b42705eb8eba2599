"""A worker is a package in `services` with a module `worker.py`, which has `async def run(settings)`.

If it also has `wanted(settings)`, `hawser up` starts it only while that is true.
"""

import importlib
from pathlib import Path
from types import ModuleType

import services
from services.launcher.processes import register
from services.launcher.redis_server import become_server
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.runtime.process import run_until_stopped, start_logging

REDIS = "redis"


def worker_names() -> list[str]:
    return sorted(path.parent.name for path in Path(services.__path__[0]).glob("*/worker.py"))


def worker_module(name: str) -> ModuleType:
    return importlib.import_module(f"services.{name}.worker")


def run_worker(name: str, settings: LiveSettings) -> None:
    """Becomes that worker, until it is told to stop."""
    register(name)
    if name == REDIS:
        become_server(settings.now)
    start_logging(name, home_dir())
    run_until_stopped(lambda: worker_module(name).run(settings), settings.follow)
