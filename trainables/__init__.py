"""The worker's side: encoders, objectives, the training loop and its Ray wrapper."""
