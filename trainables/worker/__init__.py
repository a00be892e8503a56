"""The jobs that the driver sends, and the worker and Tune trainables that run them."""
