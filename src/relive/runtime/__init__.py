"""Internal: what every layer needs from Python and torch, and knows nothing of replay."""
