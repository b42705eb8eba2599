"""The only code that reads or writes streams."""

from services.lib.bus.bus import Bus
from services.lib.bus.catalogue import Catalogue
from services.lib.bus.connection import BusDown
from services.lib.bus.delivery import Delivery
from services.lib.bus.serving import serve, serve_toolbox
from services.lib.bus.step import Step
from services.lib.tools import Conflict

__all__ = ["Bus", "BusDown", "Catalogue", "Conflict", "Delivery", "Step", "serve", "serve_toolbox"]
