"""Each client's Connect steps, for the command line and the console. They only look at this installation."""

from services.lib.client_guides.guides import CLIENTS, Guide, Step, guide, invitation
from services.lib.client_guides.key_description import describe_key

__all__ = ["CLIENTS", "Guide", "Step", "describe_key", "guide", "invitation"]
