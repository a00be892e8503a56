"""The commands that drive a study: starting, resuming and analysing it."""
