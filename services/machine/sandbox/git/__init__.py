"""Git for confined commands, as the owner has it."""
