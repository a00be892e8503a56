"""The report's sentences and tables, which all formats share."""
