"""The user's own data: read exactly, or refused with the file, the line and the cause."""
