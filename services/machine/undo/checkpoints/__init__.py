"""Keeps a copy of each root, so that what a command destroys can be put back."""

from services.machine.undo.checkpoints.tracker import Checkpoints

__all__ = ["Checkpoints"]
