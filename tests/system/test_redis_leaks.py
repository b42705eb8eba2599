"""The check that follows every test can fail."""

from tests.support.redis_leaks import leaked_keys
from tests.support.redis_server import RedisServer


def test_only_an_unknown_key_without_an_expiry_is_a_leak(tmp_path):
    server = RedisServer(tmp_path).start()
    try:
        server.client.set("hawser:format", 1)
        server.client.set("hawser:job:brief", "", ex=60)
        server.client.set("hawser:job:forgotten", "")
        assert leaked_keys(server.url) == ["hawser:job:forgotten"]
    finally:
        server.kill()
