"""Ready-made ops for a trainer. `register` picks their usual stages and enrols their state."""
