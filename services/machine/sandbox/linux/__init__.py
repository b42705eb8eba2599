"""The sandbox on Linux: bubblewrap, with mounts over what is guarded inside the roots."""
