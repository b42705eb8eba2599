"""Guarded names that the daemon itself wrote with the owner's consent, which no sweep may take for a command's."""

from services.machine.context import Machine


def approved_writes(machine: Machine) -> set[str]:
    """Add the real path to `machine.shared(approved_writes)` just before the write."""
    return set()
