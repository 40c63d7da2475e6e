"""Plays a policy in Gymnasium environments, in this process."""
