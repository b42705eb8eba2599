"""Checks on a Redis that somebody else runs."""

from contextlib import suppress
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from services.launcher.redis_server import OLDEST
from services.lib.tools import Failed

DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def check_redis(url: str) -> list[str]:
    """Raises if it can't be used, and returns how it is set weaker than Hawser's promises need."""
    no_retry = Retry(NoBackoff(), 0)
    try:
        client = redis.Redis.from_url(url, protocol=2, socket_timeout=3, decode_responses=True, retry=no_retry)
    except ValueError:
        raise Failed("redis_url must look like redis://[:PASSWORD@]HOST:PORT, rediss://… or unix://PATH.") from None
    shown = without_password(url)
    with client:
        try:
            client.ping()
        except redis.RedisError as error:
            cause = str(error).rstrip(".")
            raise Failed(f"Can't reach Redis at {shown} ({cause}); start it or mend redis_url.") from None
        with suppress(redis.ResponseError):  # Its ACL may hide these.
            version = str(client.info("server")["redis_version"])
            if tuple(map(int, version.split(".")[:2])) < OLDEST:
                raise Failed(f"Redis at {shown} is version {version}, and Hawser needs 7.0 or later.")
            found = client.config_get(*DURABLE)
            return [
                f"Redis has `{name} {found[name]}`, so a crash can lose acknowledged work. Set it to `{wanted}`."
                for name, wanted in DURABLE.items()
                if found.get(name, wanted) != wanted
            ]
    return ["Redis hides its settings, so whether it keeps acknowledged work can't be checked."]
