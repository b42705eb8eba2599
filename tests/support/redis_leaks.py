"""Finds Redis keys that would stay for ever, though nothing is meant to keep them."""

import re

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# Each of these is trimmed, or removed with the key, task or machine that it describes. Any other key must expire.
_LASTING = {
    "": "audit|audit:written|events|catalogue|format|rejected|calls:.+|halt:\\*",
    "gateway:": "keys|hashes|approvals|held|allowances|client-salt",
    "console:": "links|logins",
    "shell_hub:": "claims|gone|names:.+",
    "task_board:": "head|tasks|mail|mail-log|names|read|all|leases|finished|"
    "(instruction|context|result|notes|names|inbox|status|ready|offered-by|held|awaiting|sent|thread):.*",
}
_IS_LASTING = re.compile("|".join(f"[^:]+:{worker}(?:{names})" for worker, names in _LASTING.items())).fullmatch
_NO_EXPIRY = -1


def leaked_keys(url):
    with redis.Redis.from_url(url, protocol=2, socket_timeout=10, retry=Retry(NoBackoff(), 0)) as client:
        names = [key.decode() for key in client.scan_iter(count=10_000)]
        suspects = [name for name in names if not _IS_LASTING(name)]
        lifetimes = client.pipeline(transaction=False)
        for name in suspects:
            lifetimes.ttl(name)
        return [name for name, ttl in zip(suspects, lifetimes.execute(), strict=True) if ttl == _NO_EXPIRY]
