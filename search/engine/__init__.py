"""Give runs to workers and record their results, through Ray Tune or in this process."""
