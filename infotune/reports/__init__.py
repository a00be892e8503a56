"""Reports, built from a study folder alone."""
