"""Every message, link frame and stream name of Hawser, with their encoding."""
