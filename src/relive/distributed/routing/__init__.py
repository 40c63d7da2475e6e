"""The client's side of a request: which shards get it, retries, and merging the replies."""
