"""The Python API for searching, for reading a study, and for Ray Tune."""
