"""The daemon's own Python runs these scripts without its packages, so they import only the standard library."""
