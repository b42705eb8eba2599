"""The Redis that a bridge would run, alone."""

import subprocess

import redis

from services.lib.bus import Bus
from tests.support.bridge import HAWSER, Bridge
from tests.support.system import wait_until


class RedisServer:
    def __init__(self, base, settings=None):
        self._bridge = Bridge(base, settings)

    def start(self):
        self.process = subprocess.Popen([HAWSER, "worker", "redis"], env=self._bridge.env)
        wait_until((self._bridge.home / "redis" / "redis.conf").exists)
        self.url = self._bridge.redis_url
        self.client = redis.Redis.from_url(self.url, protocol=2)
        wait_until(self._answers)
        return self

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def bus(self, name="test", prefix="hawser"):
        return Bus(self.url, prefix, name)
