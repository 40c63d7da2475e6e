"""Internal: the arena, the write transaction and the indexes that every buffer runs on."""
