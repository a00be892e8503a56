"""The study folder: the record of a search, readable with neither Ray nor MLflow."""
