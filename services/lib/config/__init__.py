"""Typed settings, their layers and reload, and the home folder. This file stays empty so that commands start fast."""
