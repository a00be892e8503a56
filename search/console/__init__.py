"""What the terminal shows: the plan and the progress."""
