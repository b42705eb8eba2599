"""Holds each machine's socket, and carries calls to it and results back."""
