"""How calls and data travel: the I/O threads, and serialization."""
