"""The owner's view of what changed."""
