"""The `hawser` command and the launcher."""
