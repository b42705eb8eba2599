"""What a machine needs to join a bridge: its login, its daemon, its service and its updates."""
