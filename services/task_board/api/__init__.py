"""The board's tools, prompts and typed requests."""
