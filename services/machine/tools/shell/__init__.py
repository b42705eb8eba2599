"""The shell tools, and the input, output and result of each command."""
