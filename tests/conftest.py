import asyncio
import os
from contextlib import suppress

import pytest
import redis
import uvloop
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.bridge import Bridge
from tests.support.redis_leaks import leaked_keys

pytest_plugins = [f"tests.support.{name}_fixtures" for name in ("file", "gateway", "machine", "web")]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of whichever modules happen to be loaded, so a seed alone fixes no examples.
# It has no setting for that, which is why pyproject.toml pins its version.
providers._get_local_constants = providers.Constants


def pytest_asyncio_loop_factories():
    """The workers' loop. On the standard one, `abort()` raises once a closing socket has drained its buffer."""
    return {"uvloop": loop_that_times_out}


def loop_that_times_out():
    """uvloop only reports what a signal handler raises, so a test that hangs would outlive its timeout."""

    def handle(loop, context):
        loop.default_exception_handler(context)
        if isinstance(context.get("exception"), pytest.fail.Exception):
            for task in asyncio.all_tasks(loop):
                task.cancel(str(context["exception"]))

    loop = uvloop.new_event_loop()
    loop.set_exception_handler(handle)
    return loop


@pytest.fixture(autouse=True)
def throw_away_home(tmp_path_factory, monkeypatch):
    """No test sees the real HOME, or any setting of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("HAWSER_", "XDG_"))]:
        monkeypatch.delenv(name)
    base = tmp_path_factory.mktemp("own")
    (base / "user").mkdir()
    monkeypatch.setenv("HOME", str(base / "user"))
    monkeypatch.setenv("HAWSER_HOME", str(base / "hawser"))


@pytest.fixture(scope="module")
def bridge(request, tmp_path_factory):
    """One running bridge for a test module, with the module's `SETTINGS` if it has them."""
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), getattr(request.module, "SETTINGS", None))
    try:
        yield bridge.start()
    finally:
        bridge.stop()


@pytest.fixture
def new_bridge(tmp_path_factory):
    """Makes bridges of a test's own, not yet started, and stops them afterwards."""
    made = []

    def make(settings=None, env=None):
        made.append(Bridge(tmp_path_factory.mktemp("bridge"), settings, env))
        return made[-1]

    yield make
    for bridge in made:
        bridge.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fails a test that leaves a key without an expiry in any Redis that is still running.

    A module lists the keys that it stores on purpose in `OWN_KEYS`.
    """
    result = yield
    for bridge in list(Bridge.instances):
        with suppress(FileNotFoundError, redis.ConnectionError):
            leaked = set(leaked_keys(bridge.redis_url)) - set(getattr(item.module, "OWN_KEYS", ()))
            assert not leaked, "These Redis keys never expire"
    return result


def pytest_sessionfinish(session):
    """In CI a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped") and session.exitstatus == 0:
        session.exitstatus = 1
