"""Buffers and collectors beyond one machine. Only `cluster.load_ray` imports Ray."""
