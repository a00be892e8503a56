"""The report's figures, as `report.json` holds them."""
