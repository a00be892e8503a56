"""What work costs, and which work the time allows."""
