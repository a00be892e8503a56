"""Choose points and prune trials. Nothing here uses Ray or files."""
