"""The training loop and its parts. Nothing here uses Ray."""
