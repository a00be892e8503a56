"""Export a model to a form that runs without infotune."""
