"""Where trials run: the machine's resources, and starting Ray on it."""
