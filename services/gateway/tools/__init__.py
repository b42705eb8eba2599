"""The gateway's own tools, which span workers. Each module has `install(gateway)`."""
