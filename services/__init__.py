"""Hawser's workers, and the libraries they share."""
