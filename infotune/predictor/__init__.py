"""Predict with an exported model: on texts, on a file, or behind MLflow's server."""
