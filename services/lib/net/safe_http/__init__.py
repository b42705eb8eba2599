"""Outbound HTTP under address rules, for addresses that an agent or an anonymous caller chose."""

from services.lib.net.safe_http.addresses import AddressRules
from services.lib.net.safe_http.client import Fetched, fetch

__all__ = ["AddressRules", "Fetched", "fetch"]
