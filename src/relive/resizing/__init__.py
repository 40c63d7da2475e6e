"""Dealing the saved records of some buffers to others, of another size or number."""
