"""What the console's endpoints share."""

from dataclasses import dataclass

from services.console.logins import Logins
from services.console.updates import Changes
from services.lib.bus import Bus, Catalogue
from services.lib.config.live import LiveSettings


@dataclass
class Console:
    bus: Bus
    settings: LiveSettings
    catalogue: Catalogue
    logins: Logins
    changes: Changes
