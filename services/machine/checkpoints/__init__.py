"""Keeps a copy of each root, so that what a command destroys can be put back."""

from services.machine.checkpoints.keeper import Checkpoints

__all__ = ["Checkpoints"]
