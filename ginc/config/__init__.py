"""Settings: their schema, and how files, overrides and grids combine into runs."""
