"""Tasks: what the data is, where it comes from, and how predictions are scored."""
