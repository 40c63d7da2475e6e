"""The code that runs inside a buffer's shard."""
