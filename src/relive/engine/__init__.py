"""Internal: the store, with its arena, ring, journal and write transaction."""
