"""REST routes, and what they share. Each module has `add_routes(app, gateway)`."""

from fastapi import Request

from bus_schema.keys import Key
from services.lib.tools import Refused

STATUS = {"invalid": 400, "refused": 403, "not_found": 404, "stopped": 409, "not_started": 503, "unknown": 504}


def key_of(request: Request, grant: str = "") -> Key:
    """Returns the caller's key, if it has `grant`."""
    key: Key = request.scope["key"]
    if grant and grant not in key.grants:
        raise Refused(f"This needs the grant {grant!r}. Ask the owner for a key that has it.")
    return key
