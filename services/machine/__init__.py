"""The daemon that serves one machine's files, shell, skills and web. It speaks WebSocket, never Redis."""
