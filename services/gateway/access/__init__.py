"""Keys, and how much each may be used."""
