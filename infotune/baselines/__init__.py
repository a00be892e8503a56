"""The models that are not fine-tuned, which a fine-tuned one should beat."""
