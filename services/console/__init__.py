"""The owner's web page: one more client of the bus."""
