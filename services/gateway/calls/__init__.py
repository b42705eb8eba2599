"""What becomes of a call: routing, dispatch, jobs, approvals and the pause."""
