"""Packing, signing and installing Hawser itself, for the installer and for updates."""
