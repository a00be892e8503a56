"""What a user asks for. Each field is a flag, a key of `--config` and a keyword in Python.

`--help` is derived from these classes, so they import nothing heavy.
"""
