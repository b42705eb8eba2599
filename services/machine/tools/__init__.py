"""The tools that a machine offers. Each folder here has a `part.py` that installs its own."""
