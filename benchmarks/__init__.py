"""Races against TorchRL, cpprb and Stable-Baselines3; `make bench` runs them."""
