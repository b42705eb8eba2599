"""Each client's Connect steps, for the command line and the console. No I/O but a look at this installation."""

from services.clients.guides import CLIENTS, Guide, Step, guide, invitation
from services.clients.wording import describe_key

__all__ = ["CLIENTS", "Guide", "Step", "describe_key", "guide", "invitation"]
