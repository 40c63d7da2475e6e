"""A shard's traffic statistics, and their export as Ray metrics."""
