"""Records each change to the roots, so that it can be taken back."""
