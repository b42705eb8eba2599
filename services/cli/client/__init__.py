"""What the commands use to talk to a bridge, or to read its home."""
