"""The commands that the owner declares under `tools:`, served as tools."""
