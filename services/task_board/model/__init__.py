"""The board's rules, and its texts. Nothing here does I/O."""
