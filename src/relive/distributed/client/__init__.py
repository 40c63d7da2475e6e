"""What a `RayReplayBuffer` handle is made of, on top of a router."""
