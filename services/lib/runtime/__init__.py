"""What a long-lived process needs: supervised tasks, restarts, logging and progress."""
