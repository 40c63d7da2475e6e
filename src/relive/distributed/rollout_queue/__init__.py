"""`RayRolloutQueue`: its handle, its client backends and its actor."""
