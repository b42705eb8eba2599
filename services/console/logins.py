"""One-time links, and the logins that they turn into. Only hashes are stored.

A login is a token in the page's own storage, sent as a header. A cookie would also go to every other port of this host.
"""

import time
from contextlib import suppress

from bus_schema.base import OWNER
from bus_schema.console import CONSOLE, EndConsoleLogins, MakeConsoleLink
from services.lib.bus import Bus, Conflict, Delivery, Step
from services.lib.net.rate_limit import TokenBucket
from services.lib.secrets.tokens import hash_secret, new_secret
from services.lib.tools import Refused, Toolbox

LINK_SEC = 900
LOGIN_SEC = 7 * 86400
FAILURES_RECORDED_PER_MINUTE = 20


class Logins:
    def __init__(self, bus: Bus, port: int) -> None:
        self._bus = bus
        self._port = port
        self._links = bus.key("links")
        self._logins = bus.key("logins")
        self._failure_records = TokenBucket.per_minute(FAILURES_RECORDED_PER_MINUTE)

    def toolbox(self) -> Toolbox:
        toolbox = Toolbox()
        toolbox.on(MakeConsoleLink, self._make_link)
        toolbox.on(EndConsoleLogins, self._end_all)
        return toolbox

    async def log_in(self, code: str) -> str:
        """Trades a link's code for a token."""
        if expiry := await self._expiry(self._links, code):
            step = self._bus.step()
            step.expect(expiry, "ZSCORE", self._links, hash_secret(code))
            step.write("ZREM", self._links, hash_secret(code))
            step.record(CONSOLE, OWNER, outcome="logged in")
            token = _issue(step, self._logins, LOGIN_SEC)
            with suppress(Conflict):  # Another request used the link first.
                await self._bus.commit(step)
                return token
        if self._failure_records.take():
            await self._bus.record("login_failed", detail="A console link that is used, old or made up.")
        raise Refused("This link was already used, or is over 15 minutes old.")

    async def is_valid(self, token: str) -> bool:
        return bool(await self._expiry(self._logins, token))

    async def log_out(self, token: str) -> None:
        step = self._bus.step()
        step.write("ZREM", self._logins, hash_secret(token))
        await self._bus.commit(step)

    async def _expiry(self, index: str, secret: str) -> bytes:
        expiry = await self._bus.read("ZSCORE", index, hash_secret(secret), patience=2)
        return expiry if expiry and float(expiry) > time.time() else b""

    async def _make_link(self, request: MakeConsoleLink, call: Delivery) -> str:
        # A browser sends no server the part after `#`, so a link preview can't use the link up.
        return f"http://127.0.0.1:{self._port}/#login={_issue(call.step, self._links, LINK_SEC)}"

    async def _end_all(self, request: EndConsoleLogins, call: Delivery) -> str:
        call.step.write("DEL", self._links, self._logins)
        call.step.record(CONSOLE, OWNER, outcome="logged out everywhere")
        return "Every browser is logged out."


def _issue(step: Step, index: str, seconds: int) -> str:
    secret = new_secret()
    now = int(time.time())
    step.write("ZREMRANGEBYSCORE", index, 0, now)
    step.write("ZADD", index, now + seconds, hash_secret(secret))
    return secret
