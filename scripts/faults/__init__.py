"""Runs that break things on purpose. `scripts/chaos` and `scripts/fleet` start them."""
