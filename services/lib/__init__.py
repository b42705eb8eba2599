"""The libraries that the workers share. None of them imports a worker."""
