"""The sandbox on Linux: bubblewrap, with covers over what is guarded inside the roots."""
