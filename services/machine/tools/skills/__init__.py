"""Folders of instructions that the owner keeps for agents."""
