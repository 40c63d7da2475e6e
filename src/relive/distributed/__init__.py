"""Buffers, queues and collectors beyond one machine. Only `cluster.load_ray` imports Ray.

The "Ray" section of docs/architecture.md describes the folders and defines the terms.
"""
