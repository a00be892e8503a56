"""Turn a request into a checked plan, with its data and model loaded and its cost estimated."""
