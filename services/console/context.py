"""What the console's endpoints share."""

from dataclasses import dataclass

from services.bus import Bus, Catalogue
from services.config.live import LiveSettings
from services.console.logins import Logins
from services.console.news import Changes


@dataclass
class Console:
    bus: Bus
    settings: LiveSettings
    catalogue: Catalogue
    logins: Logins
    changes: Changes
