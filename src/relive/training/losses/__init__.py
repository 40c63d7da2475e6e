"""Loss modules, one algorithm a file."""
