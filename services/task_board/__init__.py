"""The task board: tasks, leases, messages and chat threads."""
