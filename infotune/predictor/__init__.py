"""An exported model at work: on texts, on a file, or behind MLflow's server."""
