"""Ready-made ops for a trainer. `register` adds one at its usual stages, and to checkpoints."""
