"""The worker's side: encoders, objectives, the training loop and the Ray Tune trainables."""
