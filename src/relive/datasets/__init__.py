"""Offline data: loading it, and mixing it with online experience."""
