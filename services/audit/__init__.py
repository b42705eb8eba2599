"""The audit worker: from the stream to chained, signed files; and searching and verifying those."""
