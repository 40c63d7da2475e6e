"""The public buffers."""
