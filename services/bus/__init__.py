"""The only code that reads or writes streams."""

from services.bus.bus import Bus
from services.bus.catalogue import Catalogue
from services.bus.delivery import Delivery
from services.bus.serving import serve, serve_toolbox
from services.bus.step import Step
from services.bus.wire import BusDown
from services.toolkit.errors import Conflict

__all__ = ["Bus", "BusDown", "Catalogue", "Conflict", "Delivery", "Step", "serve", "serve_toolbox"]
