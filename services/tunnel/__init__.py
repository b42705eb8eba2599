"""Runs cloudflared, and tells the other workers the public addresses."""
