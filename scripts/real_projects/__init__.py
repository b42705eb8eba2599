"""Real projects, worked on by their owner and by an agent, whose results must match."""
