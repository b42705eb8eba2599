"""The owner's requests about the tunnel. Its worker serves these."""

from typing import Literal

from bus_schema.base import RepeatableRequest, Reply

TUNNEL = "tunnel"


class TunnelState(Reply):
    state: Literal["off", "starting", "up", "failing"]
    gateway: str = ""  # the public addresses
    hub: str = ""
    temporary: bool = False  # a quick tunnel, whose address changes at each start
    problem: str = ""  # why it is failing, and what to do
    stranded: list[str] = []  # keys whose clients still have an earlier address, as `label (id)`


class GetTunnel(RepeatableRequest[TunnelState]):
    """With `wait_sec`, answered once the tunnel is no longer starting, or after that long."""

    wait_sec: float = 0


class SetTunnel(RepeatableRequest[TunnelState]):
    """Holds until the bridge stops. Answered like `GetTunnel`."""

    running: bool
    wait_sec: float = 0
