"""The grids, presets and published settings, as YAML, and the code that reads them."""
